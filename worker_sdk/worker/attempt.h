#pragma once

#include <atomic>

#include "common/contracts/protocol.h"
#include "common/metrics.h"
#include "swarmflow/interceptor.h"
#include "swarmflow/registry.h"

namespace swarmflow::internal {

// Whoever gave the worker an attempt, and takes its news. Safe on any thread.
class AttemptOwner {
 public:
  virtual ~AttemptOwner() = default;

  // Asked just before the activity's code runs. False if it must not.
  virtual bool Begin(const pb::TaskToken& token) = 0;
  virtual void Heartbeat(const pb::TaskToken& token, std::optional<pb::Payload> details) = 0;
  virtual void Report(pb::Report report) = 0;
  [[nodiscard]] virtual bool Stopping() const = 0;
};

// What the copies of an ActivityContext share.
class Attempt {
 public:
  Attempt(std::shared_ptr<AttemptOwner> owner, pb::Task task, std::stop_token stop);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  [[nodiscard]] const pb::ActivityTask& Body() const { return task_.activity(); }
  [[nodiscard]] bool Begin() const { return owner_->Begin(task_.token()); }
  void Complete(Payload result);
  void Fail(pb::Failure failure);

 private:
  friend class swarmflow::ActivityContext;

  void Finish(pb::Report report);

  const std::shared_ptr<AttemptOwner> owner_;
  const pb::Task task_;
  const std::stop_token stop_;
  const ActivityInfo info_;
  const Stopwatch watch_;
  std::atomic<bool> finished_ = false;
};

// Fails the attempt, and returns null, if its activity is not among `functions`.
const ActivityFunction* FindActivity(const Functions& functions, Attempt& attempt);
// An exception fails the attempt.
void RunAttempt(const ActivityFunction& function, const std::shared_ptr<Attempt>& attempt,
                const Interceptors& interceptors = {});

// Reads what ActivityContext::Token gave. Throws RpcError.
pb::TaskToken ParseToken(const std::string& text);

inline constexpr std::string_view kUnknownActivity = "UnknownActivity";

}  // namespace swarmflow::internal
