#pragma once

#include <atomic>

#include "swarmflow/activity.h"
#include "worker_sdk/worker_session.h"

namespace swarmflow::internal {

// What the copies of an ActivityContext share.
class Attempt {
 public:
  Attempt(std::shared_ptr<WorkerSession> session, pb::Task task, std::stop_token stop);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  [[nodiscard]] const pb::ActivityTask& Body() const { return task_.activity(); }
  void Complete(Payload result);
  void Fail(pb::Failure failure);

 private:
  friend class swarmflow::ActivityContext;

  void Finish(pb::Report report);

  const std::shared_ptr<WorkerSession> session_;
  const pb::Task task_;
  const std::stop_token stop_;
  const ActivityInfo info_;
  std::atomic<bool> finished_ = false;
};

}  // namespace swarmflow::internal
