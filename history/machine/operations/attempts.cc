#include "history/machine/operations/attempts.h"

#include <algorithm>

#include "history/machine/operations/crashes.h"
#include "history/machine/operations/retry.h"
#include "history/machine/validate.h"

namespace swarmflow::history {

TimePoint FinalDeadline(const Activity& activity) {
  return After(activity.scheduled_at, activity.request.schedule_to_close_ms());
}

Timeout NextTimeout(const Activity& activity) {
  const pb::ActivityScheduled& request = activity.request;
  const pb::Attempt& attempt = activity.attempt;
  const auto earliest = [](std::initializer_list<Timeout> all) {
    return std::ranges::min(all, {}, &Timeout::time);
  };
  if (activity.Running()) {
    return earliest({{FinalDeadline(activity), kScheduleToClose},
                     {After(FromMillis(attempt.start_time_ms()), request.start_to_close_ms()), kStartToClose},
                     {After(activity.heartbeat_at, request.heartbeat_ms()), kHeartbeat}});
  }
  if (attempt.paused()) return {FinalDeadline(activity), kScheduleToClose};
  return earliest(
      {{After(FromMillis(attempt.ready_time_ms()), request.schedule_to_start_ms()), kScheduleToStart},
       {FinalDeadline(activity), attempt.number() == 1 ? kScheduleToStart : kScheduleToClose}});
}

Activity* FindAttempt(Run& run, const pb::TaskToken& token) {
  const auto found = run.activities.find(token.seq());
  const bool current = found != run.activities.end() && found->second.attempt.number() == token.attempt();
  return current ? &found->second : nullptr;
}

Activity* FindRunningAttempt(Run& run, const pb::TaskToken& token, std::optional<SessionId> session) {
  Activity* activity = FindAttempt(run, token);
  if (activity == nullptr || !activity->Running()) return nullptr;
  return !session || session == activity->attempt.session() ? activity : nullptr;
}

// Whether the session has the attempt, or may take it.
bool IsFor(const Activity& activity, SessionId session) {
  if (activity.Running()) return activity.attempt.session() == session;
  return activity.request.session() == 0 || activity.request.session() == session;
}

pb::TaskToken CurrentToken(const Run& run, const Activity& activity) {
  return run.Token(activity.request.seq(), activity.attempt.number());
}

void StoreAttempt(Transition& change, Activity& activity) {
  activity.attempt_stored = true;
  change.StoreAttempt(activity.request.seq(), activity.attempt);
}

void WithdrawAttempt(Transition& change, Activity& activity) {
  if (std::exchange(activity.offered, false)) change.Revoke(CurrentToken(change.run, activity));
  change.Touch(activity.request.seq());
}

void FailActivity(Transition& change, Activity& activity, pb::Failure failure, pb::RetryState state) {
  pb::Event event;
  pb::ActivityFailed& failed = *event.mutable_activity_failed();
  failed.set_seq(activity.request.seq());
  failed.set_attempt(activity.attempt.number());
  failed.set_retry_state(state);
  if (failure.kind() == pb::Failure::TIMEOUT && activity.attempt.has_last_failure()) {
    *failure.mutable_cause() = activity.attempt.last_failure();
  }
  *failed.mutable_failure() = std::move(failure);
  ReleaseActivity(change, activity);
  change.Record(std::move(event));
}

pb::Failure TimeoutFailure(const Activity& activity, std::string_view type) {
  pb::Failure failure = MakeFailure(pb::Failure::TIMEOUT, type, std::format("its {} timeout ran out", type));
  if (activity.attempt.has_heartbeat_details())
    *failure.mutable_details() = activity.attempt.heartbeat_details();
  return failure;
}

pb::Failure CanceledUnstarted() {
  return MakeFailure(pb::Failure::CANCELED, "", "it was canceled before it started");
}

void FailAttempt(Transition& change, Activity& activity, pb::Failure failure, Duration least_delay) {
  if (activity.cancel_requested) {
    FailActivity(change, activity, std::move(failure), pb::RETRY_STATE_CANCEL_REQUESTED);
    return;
  }
  const auto delay =
      RetryDelay(activity.request.retry(), activity.attempt.number(), failure).transform([&](Duration usual) {
        return std::max(usual, least_delay);
      });
  if (!delay) {
    FailActivity(change, activity, std::move(failure), delay.error());
    return;
  }
  if (change.now + *delay >= FinalDeadline(activity)) {
    if (failure.kind() == pb::Failure::TIMEOUT) failure = TimeoutFailure(activity, kScheduleToClose);
    FailActivity(change, activity, std::move(failure), pb::RETRY_STATE_TIMEOUT);
    return;
  }
  WithdrawAttempt(change, activity);
  pb::Attempt& attempt = activity.attempt;
  attempt.set_number(attempt.number() + 1);
  attempt.clear_session();
  attempt.clear_deferred();
  attempt.set_ready_time_ms(ToMillis(change.now + *delay));
  if (failure.kind() != pb::Failure::WORKER_LOST) ClearSuspicion(attempt);
  *attempt.mutable_last_failure() = std::move(failure);
  change.NoteRetry(activity.request.seq());
  StoreAttempt(change, activity);
}

void CompleteActivity(Transition& change, Activity& activity, pb::Payload result, bool by_operator) {
  if (const Result<> fits = ValidatePayload("the activity's result", result); !fits) {
    pb::Failure failure = MakeFailure(pb::Failure::APPLICATION, kPayloadTooLarge, fits.error().message);
    failure.set_non_retryable(true);
    FailAttempt(change, activity, std::move(failure));
    return;
  }
  pb::Event event;
  pb::ActivityCompleted& completed = *event.mutable_activity_completed();
  completed.set_seq(activity.request.seq());
  completed.set_attempt(activity.attempt.number());
  completed.set_by_operator(by_operator);
  *completed.mutable_result() = std::move(result);
  ReleaseActivity(change, activity);
  change.Record(std::move(event));
}

void ReleaseActivity(Transition& change, Activity& activity) {
  WithdrawAttempt(change, activity);
  if (activity.attempt_stored) change.DeleteAttempt(activity.request.seq());
}

}  // namespace swarmflow::history
