#pragma once

#include "common/time.h"
#include "worker_sdk/worker/held_tasks.h"
#include "worker_sdk/worker/thread_pool.h"
#include "worker_sdk/worker/workflow_cache.h"

namespace swarmflow::internal {

// Does workflow tasks one at a time, and watches for code that blocks. Such a task is reported as failed
// while it is still stuck, and the others get a new thread.
class WorkflowThreads {
 public:
  // A `blocked_after` of zero turns off the check for blocked code.
  WorkflowThreads(WorkflowCache& cache, HeldTasks& tasks, Duration blocked_after,
                  std::function<void(DoneTask)> report);

  void Submit(pb::Task task);

 private:
  struct Running {
    pb::TaskToken token;
    WorkflowCache::ProgressCounter pulse;
    std::uint64_t last_pulse = 0;
    int stalled_checks = 0;
    bool blocked = false;
  };

  void Execute(const pb::Task& task);
  void Watch(const std::stop_token& stop);
  void ReportBlocked(const pb::TaskToken& token);
  void ResizePool();

  WorkflowCache& cache_;
  HeldTasks& tasks_;
  Duration blocked_after_;
  std::function<void(DoneTask)> report_;
  std::mutex mutex_;
  std::list<Running> running_;
  ThreadPool pool_{1};
  std::jthread watcher_;
};

}  // namespace swarmflow::internal
