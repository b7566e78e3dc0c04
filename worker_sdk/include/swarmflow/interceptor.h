#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "swarmflow/activity.h"
#include "swarmflow/workflow.h"

namespace swarmflow {

struct CallInfo {
  enum class Kind : std::uint8_t { kStart, kSignal, kQuery, kUpdate, kActivity };

  Kind kind = Kind::kStart;
  std::string name{};         // The type of a workflow or an activity, or the name of a message.
  std::string workflow_id{};  // The workflow that is called. Empty for an activity.
  Headers headers{};
};

struct RunEnd {
  TimePoint start_time{};
  RunStatus status = RunStatus::kCompleted;
  std::optional<Failure> failure{};
};

// Sees the calls of a client, and of the workers that are built from it. Give it to
// ClientOptions::interceptors, where the first is the outermost. It is called from several threads at once.
class Interceptor {
 public:
  // Goes on with the call, and throws what that throws.
  using Next = std::function<void()>;

  virtual ~Interceptor() = default;

  // Around a client's start, signal, query or update. It may change the headers before it calls `next`.
  virtual void AroundClientCall(CallInfo& /*call*/, const Next& next) { next(); }
  // Around an attempt at an activity. An exception fails the attempt.
  virtual void AroundActivity(const ActivityContext& /*context*/, const Next& next) { next(); }

  // A workflow schedules an activity, starts a child or sends a signal, and this may add headers. It runs in
  // replays too, and must not block.
  virtual void OnWorkflowCall(const WorkflowInfo& /*workflow*/, CallInfo& /*call*/) {}
  // A signal, a query or an update has reached a workflow. It does not run in replays. An exception refuses a
  // query or an update; for a signal it fails the workflow task.
  virtual void OnWorkflowMessage(const WorkflowInfo& /*workflow*/, const CallInfo& /*call*/) {}
  // The server has recorded that the workflow's code ended its run. It is called at most once for a run, and
  // not for one that is terminated or times out. It must neither block nor throw.
  virtual void OnRunEnd(const WorkflowInfo& /*workflow*/, const RunEnd& /*end*/) {}
};

using Interceptors = std::vector<std::shared_ptr<Interceptor>>;

}  // namespace swarmflow
