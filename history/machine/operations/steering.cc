#include "history/machine/operations/steering.h"

#include "history/machine/lifecycle.h"
#include "history/machine/operations/attempts.h"
#include "history/machine/operations/retry.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {
namespace {

void EndWorkflowTaskBackoff(Transition& change) {
  pb::Attempt& failures = change.run.task.failures;
  if (FromMillis(failures.ready_time_ms()) <= change.now) return;
  failures.set_ready_time_ms(ToMillis(change.now));
  change.StoreAttempt(kWorkflowTaskSeq, failures);
}

// Transition::Finish offers the attempt again if it may start.
void WithdrawIfWaiting(Transition& change, Activity& activity) {
  if (!activity.Running() && std::exchange(activity.offered, false))
    change.Withdraw(CurrentToken(change.run, activity));
  change.Touch(activity.request.seq());
}

void MakeReady(Transition& change, Activity& activity) {
  activity.attempt.set_ready_time_ms(ToMillis(change.now));
  StoreAttempt(change, activity);
  change.Touch(activity.request.seq());
}

Result<> Retry(Transition& change, Activity& activity) {
  const Seq seq = activity.request.seq();
  if (activity.attempt.paused())
    return Refuse(Code::kFailedPrecondition,
                  "activity {} is paused; `swarmctl activity resume` tries it again", seq);
  if (!activity.Running()) {
    if (!activity.offered) MakeReady(change, activity);
    return {};
  }
  pb::Failure failure = MakeFailure(pb::Failure::APPLICATION, "RetriedByOperator",
                                    "an operator gave the attempt up for another");
  failure.set_next_retry_ms(1);
  if (activity.cancel_requested ||
      !RetryDelay(activity.request.retry(), activity.attempt.number(), failure)) {
    return Refuse(Code::kFailedPrecondition,
                  "activity {} is running its last attempt; wait for it, or use `swarmctl activity fail`",
                  seq);
  }
  FailAttempt(change, activity, std::move(failure));
  return {};
}

void SetPaused(Transition& change, Activity& activity, bool paused) {
  if (activity.attempt.paused() == paused) return;
  activity.attempt.set_paused(paused);
  StoreAttempt(change, activity);
  WithdrawIfWaiting(change, activity);
  if (!paused && !activity.Running()) MakeReady(change, activity);
}

void Fail(Transition& change, Activity& activity, const std::string& reason) {
  pb::Failure failure = MakeFailure(pb::Failure::APPLICATION, "FailedByOperator",
                                    "an operator failed it" + (reason.empty() ? "" : ": " + reason));
  failure.set_non_retryable(true);
  FailActivity(change, activity, std::move(failure), pb::RETRY_STATE_NON_RETRYABLE);
}

}  // namespace

Result<> SteerActivity(Transition& change, const pb::SteerActivityRequest& request) {
  Run& run = change.run;
  if (Result<> open = CheckOpen(run); !open) return open;
  if (!request.run_id().empty() && request.run_id() != run.run_id)
    return Refuse(Code::kNotFound, "run {} of workflow '{}' is no longer its current one", request.run_id(),
                  run.key.id);
  if (request.seq() == kWorkflowTaskSeq && request.has_retry()) {
    EndWorkflowTaskBackoff(change);
    return {};
  }
  const auto found = run.activities.find(request.seq());
  if (found == run.activities.end()) {
    return Refuse(
        Code::kNotFound,
        "workflow '{}' has no pending activity {}; `swarmctl workflow describe` shows their numbers",
        run.key.id, request.seq());
  }
  Activity& activity = found->second;
  using enum pb::SteerActivityRequest::ActionCase;
  switch (request.action_case()) {
    case kRetry: return Retry(change, activity);
    case kFail: Fail(change, activity, request.fail()); return {};
    case kComplete:
      // A result that did not fit would hold the run up, and only a reset mends that.
      if (run.memo.contains(kNoResetMemo))
        return Refuse(
            Code::kFailedPrecondition,
            "this run cannot be reset, so it takes no result from an operator; retry or fail the activity");
      CompleteActivity(change, activity, request.complete(), /*by_operator=*/true);
      return {};
    case kPause:
    case kResume: SetPaused(change, activity, request.has_pause()); return {};
    case ACTION_NOT_SET: break;
  }
  return Refuse(Code::kInvalidArgument, "the request names no action that this server knows");
}

Result<> MoveRun(Transition& change, const std::string& build_id) {
  Run& run = change.run;
  if (Result<> allowed = FirstError({CheckOpen(run), CheckHistoryRoom(run, 1, build_id.size())}); !allowed)
    return allowed;
  if (run.build_id == build_id) return {};
  PinToBuild(change, build_id);
  EndWorkflowTaskBackoff(change);
  WithdrawWorkflowTask(change);
  for (auto& [seq, activity] : run.activities) WithdrawIfWaiting(change, activity);
  return {};
}

}  // namespace swarmflow::history
