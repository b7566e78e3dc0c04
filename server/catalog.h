#pragma once

#include <map>
#include <string>

#include "common/result.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::server {

// The stored data that any server may read and write, whichever shards it holds. Failures are handled
// as in history::Store.
class Catalog {
 public:
  using Namespaces = std::map<std::string, v1::Namespace>;

  virtual ~Catalog() = default;

  virtual void ReadNamespaces(Callback<Namespaces> done) = 0;
  // Leaves an existing namespace unchanged, unless `replace` is set.
  virtual void SaveNamespace(v1::Namespace settings, bool replace, Callback<> done) = 0;
  // Counts the queue's tasks that belong to parked runs.
  virtual void CountParked(std::string space, std::string task_queue,
                           Callback<v1::DescribeTaskQueueResponse> done) = 0;
};

}  // namespace swarmflow::server
