#include "history/machine/operations/activities.h"

#include <algorithm>

#include "common/text.h"
#include "history/machine/operations/retry.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

constexpr std::string_view kScheduleToStart = "ScheduleToStart";
constexpr std::string_view kScheduleToClose = "ScheduleToClose";
constexpr std::string_view kStartToClose = "StartToClose";
constexpr std::string_view kHeartbeat = "Heartbeat";

struct Timeout {
  TimePoint time;
  std::string_view type;
};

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

void FailAttempt(Transition& change, Activity& activity, pb::Failure failure) {
  if (activity.cancel_requested) {
    FailActivity(change, activity, std::move(failure), pb::RETRY_STATE_CANCEL_REQUESTED);
    return;
  }
  const auto delay = RetryDelay(activity.request.retry(), activity.attempt.number(), failure);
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
  *attempt.mutable_last_failure() = std::move(failure);
  change.NoteRetry(activity.request.seq());
  StoreAttempt(change, activity);
}

void CompleteActivity(Transition& change, Activity& activity, pb::Payload result) {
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
  *completed.mutable_result() = std::move(result);
  ReleaseActivity(change, activity);
  change.Record(std::move(event));
}

}  // namespace

Result<> ValidateActivity(const pb::ActivityScheduled& request) {
  // A pinned activity needs neither timeout, because its session's lease bounds the wait for a dead worker.
  if (request.start_to_close_ms() == 0 && request.schedule_to_close_ms() == 0 && request.session() == 0) {
    return Refuse(Code::kInvalidArgument, "activity {} needs a start_to_close or a schedule_to_close timeout",
                  Abbreviate(request.activity_type(), kMaxNameBytes));
  }
  return FirstError({ValidateName("the activity type", request.activity_type()),
                     ValidateNameIfSet("the task queue", request.task_queue()),
                     ValidatePayload("the activity's input", request.input()),
                     ValidateDuration("schedule_to_close", request.schedule_to_close_ms()),
                     ValidateDuration("schedule_to_start", request.schedule_to_start_ms()),
                     ValidateDuration("start_to_close", request.start_to_close_ms()),
                     ValidateDuration("the heartbeat timeout", request.heartbeat_ms()),
                     ValidateRetryPolicy(request.retry())});
}

void ScheduleActivity(Transition& change, pb::Event command) {
  change.Touch(command.activity_scheduled().seq());
  change.Record(std::move(command));
}

void CancelActivity(Transition& change, pb::Event command) {
  const Seq seq = command.activity_cancel_requested().seq();
  change.Record(std::move(command));
  const auto found = change.run.activities.find(seq);
  if (found == change.run.activities.end()) return;
  Activity& activity = found->second;
  if (activity.Running()) {
    change.Revoke(CurrentToken(change.run, activity));
  } else {
    FailAttempt(change, activity, CanceledUnstarted());
  }
}

std::optional<pb::Task> StartActivity(Transition& change, const pb::TaskToken& token, SessionId session) {
  Activity* activity = FindAttempt(change.run, token);
  if (activity == nullptr || activity->attempt.deferred() || !IsFor(*activity, session)) return std::nullopt;

  if (!activity->Running() && token.attempt() == 1) {
    pb::Event event;
    event.mutable_activity_started()->set_seq(token.seq());
    event.mutable_activity_started()->set_session(session);
    change.Record(std::move(event));
  } else if (!activity->Running()) {
    activity->attempt.set_session(session);
    activity->attempt.set_start_time_ms(ToMillis(change.now));
    StoreAttempt(change, *activity);
  }
  activity->heartbeat_at = change.now;
  change.Touch(token.seq());

  pb::Task task;
  *task.mutable_token() = token;
  pb::ActivityTask& body = *task.mutable_activity();
  body.set_activity_type(activity->request.activity_type());
  *body.mutable_input() = activity->request.input();
  if (activity->attempt.has_heartbeat_details()) {
    *body.mutable_heartbeat_details() = activity->attempt.heartbeat_details();
  }
  return task;
}

bool ReportActivity(Transition& change, std::optional<SessionId> session, pb::Report report) {
  Activity* activity = FindRunningAttempt(change.run, report.token(), session);
  if (activity == nullptr) {
    const auto closed = change.run.final_attempts.find(report.token().seq());
    return closed != change.run.final_attempts.end() &&
           closed->second == std::pair(report.token().attempt(), report.has_result());
  }
  if (session) activity->offered = false;  // The report came through matching, which has let go of the task.
  if (report.has_result()) {
    CompleteActivity(change, *activity, std::move(*report.mutable_result()));
    return true;
  }
  if (report.has_heartbeat_details() && ValidatePayload("", report.heartbeat_details())) {
    *activity->attempt.mutable_heartbeat_details() = std::move(*report.mutable_heartbeat_details());
  }
  if (report.has_deferred()) {
    activity->attempt.set_deferred(true);
    StoreAttempt(change, *activity);
    return true;
  }
  pb::Failure failure = BoundedFailure(std::move(*report.mutable_failure()));
  const bool canceled = failure.kind() == pb::Failure::CANCELED && activity->cancel_requested;
  if (!canceled) failure.set_kind(pb::Failure::APPLICATION);
  FailAttempt(change, *activity, std::move(failure));
  return true;
}

const Activity* HeartbeatActivity(Transition& change, std::optional<SessionId> session,
                                  pb::Heartbeat heartbeat) {
  Activity* activity = FindRunningAttempt(change.run, heartbeat.token(), session);
  if (activity == nullptr) return nullptr;
  activity->heartbeat_at = change.now;
  change.Touch(activity->request.seq());
  if (heartbeat.has_details() && ValidatePayload("", heartbeat.details())) {
    *activity->attempt.mutable_heartbeat_details() = std::move(*heartbeat.mutable_details());
    StoreAttempt(change, *activity);
  }
  return activity;
}

bool ActivityShouldGoOn(Run& run, const pb::TaskToken& token, SessionId session) {
  const Activity* activity = FindRunningAttempt(run, token, session);
  return activity != nullptr && !activity->cancel_requested;
}

void LoseActivity(Transition& change, const pb::TaskToken& token, SessionId session,
                  std::string_view reason) {
  Activity* activity = FindAttempt(change.run, token);
  if (activity == nullptr || activity->attempt.deferred() || !IsFor(*activity, session)) return;
  activity->offered = false;
  if (!activity->Running() && activity->request.session() == 0) {  // No attempt was made.
    change.Touch(token.seq());
    return;
  }
  pb::Failure failure = MakeFailure(pb::Failure::WORKER_LOST, "", reason);
  failure.set_non_retryable(activity->request.session() != 0);
  FailAttempt(change, *activity, std::move(failure));
}

void RestartActivityClock(Transition& change, const pb::TaskToken& token) {
  Activity* activity = FindRunningAttempt(change.run, token, std::nullopt);
  if (activity == nullptr) return;
  activity->attempt.set_start_time_ms(ToMillis(change.now));
  activity->heartbeat_at = change.now;
  StoreAttempt(change, *activity);
  change.Touch(token.seq());
}

void DropCanceledActivities(Transition& change) {
  std::vector<Seq> canceled;
  for (const auto& [seq, activity] : change.run.activities) {
    if (activity.cancel_requested) canceled.push_back(seq);
  }
  for (const Seq seq : canceled) FailAttempt(change, change.run.activities.at(seq), CanceledUnstarted());
}

void OnActivityDeadline(Transition& change, Activity& activity) {
  change.Touch(activity.request.seq());
  const Timeout timeout = NextTimeout(activity);
  if (timeout.time > change.now) return;  // The deadline was the end of a backoff.
  if (timeout.type == kStartToClose || timeout.type == kHeartbeat) {
    FailAttempt(change, activity, TimeoutFailure(activity, timeout.type));
  } else {
    FailActivity(change, activity, TimeoutFailure(activity, timeout.type), pb::RETRY_STATE_TIMEOUT);
  }
}

void ReleaseActivity(Transition& change, Activity& activity) {
  WithdrawAttempt(change, activity);
  if (activity.attempt_stored) change.DeleteAttempt(activity.request.seq());
}

TimePoint SettleActivity(Transition& change, Activity& activity) {
  const TimePoint timeout = NextTimeout(activity).time;
  const TimePoint ready = FromMillis(activity.attempt.ready_time_ms());
  if (activity.offered || activity.attempt.deferred()) return timeout;
  if (!activity.Running() && ready > change.now) return std::min(ready, timeout);

  activity.offered = true;
  pb::TaskOffer offer;
  offer.set_namespace_(change.run.key.space);
  *offer.mutable_token() = CurrentToken(change.run, activity);
  offer.set_task_queue(QueueOf(change.run, activity));
  offer.set_pinned_session(activity.request.session());
  offer.set_running_session(activity.attempt.session());
  offer.set_time_ms(ToMillis(ready));
  if (activity.cancel_requested) change.Revoke(offer.token());
  change.Offer(std::move(offer));
  return timeout;
}

const std::string& QueueOf(const Run& run, const Activity& activity) {
  return activity.request.task_queue().empty() ? run.Spec().task_queue() : activity.request.task_queue();
}

}  // namespace swarmflow::history
