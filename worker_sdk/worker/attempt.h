#pragma once

#include <atomic>

#include "swarmflow/registry.h"
#include "worker_sdk/worker/held_tasks.h"

namespace swarmflow::internal {

// What the copies of an ActivityContext share.
class Attempt {
 public:
  Attempt(std::shared_ptr<HeldTasks> tasks, pb::Task task, std::stop_token stop);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  [[nodiscard]] const pb::ActivityTask& Body() const { return task_.activity(); }
  void Complete(Payload result);
  void Fail(pb::Failure failure);

 private:
  friend class swarmflow::ActivityContext;

  void Finish(pb::Report report);

  const std::shared_ptr<HeldTasks> tasks_;
  const pb::Task task_;
  const std::stop_token stop_;
  const ActivityInfo info_;
  std::atomic<bool> finished_ = false;
};

// Fails the attempt, and returns null, if its activity is not among `functions`.
const ActivityFunction* FindActivity(const Functions& functions, Attempt& attempt);
// An exception fails the attempt.
void RunAttempt(const ActivityFunction& function, const std::shared_ptr<Attempt>& attempt);

// Reads what ActivityContext::Token gave. Throws RpcError.
pb::TaskToken ParseToken(const std::string& text);

inline constexpr std::string_view kUnknownActivity = "UnknownActivity";

}  // namespace swarmflow::internal
