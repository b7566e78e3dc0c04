#pragma once

#include <map>
#include <string>

#include "common/contracts/dispatch.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::server {

// What the database knows of task queues, beside their settings.
struct StoredQueues {
  // The tasks of parked runs. Priorities and fairness keys are not told apart.
  std::map<TaskClass, v1::DescribeTaskQueueResponse::Backlog> parked;
  // The number of open runs, by their task queue and the build that they are pinned to.
  std::map<std::pair<std::string, std::string>, std::int64_t> pinned;
};

inline void AddBacklog(v1::DescribeTaskQueueResponse::Backlog& to,
                       const v1::DescribeTaskQueueResponse::Backlog& more) {
  if (to.tasks() == 0 || (more.tasks() > 0 && more.oldest_time_ms() < to.oldest_time_ms()))
    to.set_oldest_time_ms(more.oldest_time_ms());
  to.set_tasks(to.tasks() + more.tasks());
}

// The stored data that any server may read and write, whichever shards it holds. Failures are handled
// as in history::Store.
class Catalog {
 public:
  using Namespaces = std::map<std::string, v1::Namespace>;

  virtual ~Catalog() = default;

  virtual void ReadNamespaces(Callback<Namespaces> done) = 0;
  // Leaves an existing namespace unchanged, unless `replace` is set.
  virtual void SaveNamespace(v1::Namespace settings, bool replace, Callback<> done) = 0;
  // An empty `task_queue` means all of the namespace's.
  virtual void ReadQueues(std::string space, std::string task_queue, Callback<StoredQueues> done) = 0;
};

}  // namespace swarmflow::server
