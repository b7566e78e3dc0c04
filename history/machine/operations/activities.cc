#include "history/machine/operations/activities.h"

#include <algorithm>

#include "common/text.h"
#include "history/machine/offers.h"
#include "history/machine/operations/attempts.h"
#include "history/machine/operations/crashes.h"
#include "history/machine/operations/retry.h"
#include "history/machine/validate.h"

namespace swarmflow::history {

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
                     ValidateRetryPolicy(request.retry()), ValidatePriority(request.priority()),
                     ValidateHeaders(request.headers())});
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

  if (!activity->Running()) {
    if (activity->attempt.paused()) return std::nullopt;
    activity->attempt.set_session(session);
    activity->attempt.set_start_time_ms(ToMillis(change.now));
    // A stored attempt is laid over the events, so it must show the start too.
    if (activity->attempt_stored) StoreAttempt(change, *activity);
    if (token.attempt() == 1) {
      pb::Event event;
      event.mutable_activity_started()->set_seq(token.seq());
      event.mutable_activity_started()->set_session(session);
      change.Record(std::move(event));
    }
  }
  activity->heartbeat_at = change.now;
  change.Touch(token.seq());

  pb::Task task;
  *task.mutable_token() = token;
  pb::ActivityTask& body = *task.mutable_activity();
  body.set_activity_type(activity->request.activity_type());
  *body.mutable_input() = activity->request.input();
  body.set_occurrence(activity->request.occurrence());
  for (const auto* headers : {&change.run.Spec().headers(), &activity->request.headers()})
    body.mutable_headers()->MergeFrom(*headers);
  if (change.run.started.run_id() != change.run.run_id) body.set_original_run_id(change.run.started.run_id());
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

void ReportLocalAttempt(Transition& change, SessionId session, pb::Report report) {
  Activity* activity = FindAttempt(change.run, report.token());
  if (activity == nullptr || activity->Running() || !activity->request.local()) return;
  activity->attempt.set_session(session);
  activity->attempt.set_start_time_ms(ToMillis(change.now));
  activity->heartbeat_at = change.now;
  if (report.failure().kind() == pb::Failure::TIMEOUT && report.failure().type() == kStartToClose) {
    if (report.has_heartbeat_details() && ValidatePayload("", report.heartbeat_details()))
      *activity->attempt.mutable_heartbeat_details() = report.heartbeat_details();
    FailAttempt(change, *activity, BoundedFailure(report.failure()));
  } else {
    ReportActivity(change, session, std::move(report));
  }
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

TimePoint SettleActivity(Transition& change, Activity& activity) {
  const TimePoint timeout = NextTimeout(activity).time;
  const TimePoint ready = FromMillis(activity.attempt.ready_time_ms());
  if (activity.offered || activity.attempt.deferred()) return timeout;
  if (!activity.Running() && activity.attempt.paused()) return timeout;
  if (!activity.Running() && ready > change.now) return std::min(ready, timeout);

  activity.offered = true;
  pb::TaskOffer offer = MakeOffer(ClassOf(change.run, activity), CurrentToken(change.run, activity), ready);
  offer.set_pinned_session(activity.request.session());
  offer.set_running_session(activity.attempt.session());
  offer.set_isolate_ms(ActivityIsolation(activity.attempt).count());
  if (activity.cancel_requested) change.Revoke(offer.token());
  change.Offer(std::move(offer));
  return timeout;
}

bool IsStuck(const Activity& activity) {
  // One failure is bad luck.
  return activity.attempt.paused() || activity.attempt.number() > 2;
}

std::string BuildOf(const Run& run, const Activity& activity) {
  return activity.request.session() == 0 && QueueOf(run, activity) == run.Spec().task_queue() ? run.build_id
                                                                                              : "";
}

const std::string& QueueOf(const Run& run, const Activity& activity) {
  return activity.request.task_queue().empty() ? run.Spec().task_queue() : activity.request.task_queue();
}

}  // namespace swarmflow::history
