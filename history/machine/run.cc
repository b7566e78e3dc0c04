#include "history/machine/run.h"

#include <algorithm>

#include "common/check.h"
#include "common/contracts/limits.h"

namespace swarmflow::history {
namespace {

void StartClocks(Run& run, Duration delay) {
  run.started_at = run.last_event_at;
  run.first_task_at = run.started_at + delay;
  run.run_deadline = After(run.first_task_at, run.Spec().run_timeout_ms());
}

void ApplyStart(Run& run, const pb::WorkflowStarted& started) {
  const pb::WorkflowSpec& spec = started.spec();
  run.started = started;
  if (!spec.has_retry()) run.started.mutable_spec()->clear_input();
  run.memo.insert(spec.memo().begin(), spec.memo().end());
  run.attributes.insert(spec.attributes().begin(), spec.attributes().end());
  run.typed_attributes.insert(spec.typed_attributes().begin(), spec.typed_attributes().end());
  run.recorded_by = started.run_id();
  StartClocks(run, Duration(spec.start_delay_ms()));
  if (started.deadline_time_ms() != 0) run.chain_deadline = FromMillis(started.deadline_time_ms());
}

void ApplyClose(Run& run, const pb::Event& event) {
  run.status = StatusAfter(event);
  run.closing_event = event;
  run.activities.clear();
  run.activity_bytes = 0;
  run.stuck_activities.clear();
  run.timers.clear();
  run.children.clear();
  run.messages.clear();
  run.updates.clear();
  run.deadlines = {};
  run.task.failures.Clear();
}

void BeginFirstAttempt(const Run& run, Activity& activity) {
  activity.scheduled_at = run.last_event_at;
  activity.attempt.Clear();
  activity.attempt.set_number(1);
  activity.attempt.set_ready_time_ms(ToMillis(run.last_event_at));
}

void ApplySchedule(Run& run, const pb::ActivityScheduled& request) {
  run.last_seq = request.seq();
  Activity& activity = run.activities[request.seq()];
  activity.request = request;
  run.activity_bytes += request.input().data().size();
  BeginFirstAttempt(run, activity);
}

// Timeouts start afresh, and so do activities: their attempts belonged to the other run.
void ApplyReset(Run& run, const pb::WorkflowReset& reset) {
  run.recorded_by = reset.run_id();
  StartClocks(run, Duration(0));
  run.chain_deadline = After(run.started_at, run.Spec().execution_timeout_ms());
  for (auto& [seq, activity] : run.activities) BeginFirstAttempt(run, activity);
}

void ApplyChildRequest(Run& run, const pb::ChildRequested& request) {
  run.last_seq = request.seq();
  Child& child = run.children[request.seq()];
  child.shown.set_workflow_id(request.workflow_id());
  child.shown.set_workflow_type(request.spec().workflow_type());
  child.parent_close = request.parent_close();
  child.requested_by = run.recorded_by;
}

void ApplyAttribute(Run& run, const pb::AttributeUpdated& update) {
  run.attributes.erase(update.key());
  run.typed_attributes.erase(update.key());
  if (update.has_typed_value()) {
    run.typed_attributes[update.key()] = update.typed_value();
  } else if (!update.value().empty()) {
    run.attributes[update.key()] = update.value();
  }
}

void ApplyFirstAttempt(Run& run, const pb::ActivityStarted& started) {
  pb::Attempt& attempt = run.activities.at(started.seq()).attempt;
  attempt.set_session(started.session());
  attempt.set_start_time_ms(ToMillis(run.last_event_at));
}

void ApplyOutcome(Run& run, Seq seq, std::uint32_t reporting_attempt, bool succeeded) {
  run.activity_bytes -= run.activities.at(seq).request.input().data().size();
  run.activities.erase(seq);
  run.final_attempts[seq] = {reporting_attempt, succeeded};
}

void ApplyFailure(Run& run, const pb::ActivityFailed& failed) {
  // The server decides timeouts and lost workers, so they have no worker's report that could be repeated.
  const pb::Failure::Kind kind = failed.failure().kind();
  const bool reported = kind == pb::Failure::APPLICATION || kind == pb::Failure::CANCELED;
  ApplyOutcome(run, failed.seq(), reported ? failed.attempt() : 0, /*succeeded=*/false);
}

void ApplyCancelRequest(Run& run, Seq seq) {
  // The activity may have ended while the task that cancels it ran.
  if (const auto found = run.activities.find(seq); found != run.activities.end()) {
    found->second.cancel_requested = true;
  }
}

void ForgetSeenEvents(Run& run) {
  while (!run.unseen_signals.empty() && run.unseen_signals.front().id() <= run.seen_through) {
    run.unseen_signals.pop_front();
  }
  while (!run.recent_events.empty() &&
         (run.recent_events.front().id() <= run.seen_through || run.recent_bytes > kBatchBytes)) {
    run.recent_bytes -= run.recent_events.front().ByteSizeLong();
    run.recent_events.pop_front();
  }
}

}  // namespace

void Deadlines::Set(Seq seq, TimePoint time) {
  if (const auto old = times_.extract(seq)) order_.erase({old.mapped(), seq});
  if (time == kNever) return;
  times_.emplace(seq, time);
  order_.emplace(time, seq);
}

std::optional<Seq> Deadlines::PopDue(TimePoint now) {
  if (Next() > now) return std::nullopt;
  const Seq seq = order_.begin()->second;
  Set(seq, kNever);
  return seq;
}

pb::TaskToken Run::Token(Seq seq, std::uint64_t attempt) const {
  pb::TaskToken token;
  token.set_workflow_id(key.id);
  token.set_run_id(run_id);
  token.set_seq(seq);
  token.set_attempt(attempt);
  return token;
}

const pb::WorkflowRetry& Run::Retry() const {
  return closing_event.has_workflow_failed() ? closing_event.workflow_failed().retry()
                                             : closing_event.workflow_timed_out().retry();
}

bool Run::Continues() const {
  return status == pb::RUN_STATUS_CONTINUED_AS_NEW || Retry().state() == pb::RETRY_STATE_IN_PROGRESS;
}

TimePoint Run::WakeTime() const {
  if (!Open()) return kNever;
  return HasTasks() && !parked ? TimePoint() : deadlines.Next();
}

std::size_t Run::Footprint() const {
  return 4096 + 1400 * activities.size() + 300 * (timers.size() + children.size() + recent_events.size()) +
         50 * final_attempts.size() + activity_bytes + recent_bytes;
}

void Apply(Run& run, const pb::Event& event) {
  SWARMFLOW_CHECK(run.Open() && event.id() == run.last_event_id + 1);
  const std::size_t bytes = event.ByteSizeLong();
  run.last_event_id = event.id();
  run.last_event_at = FromMillis(event.time_ms());
  run.history_bytes += static_cast<std::int64_t>(bytes);
  run.recent_events.push_back(event);
  run.recent_bytes += bytes;
  if (WakesWorkflow(event)) run.last_waking_event_id = event.id();

  using enum pb::Event::KindCase;
  switch (event.kind_case()) {
    case kWorkflowStarted: ApplyStart(run, event.workflow_started()); break;
    case kWorkflowReset: ApplyReset(run, event.workflow_reset()); break;
    case kBuildPinned: run.build_id = event.build_pinned().build_id(); break;
    case kAttributeUpdated: ApplyAttribute(run, event.attribute_updated()); break;
    case kWorkflowSignaled: run.unseen_signals.push_back(event); break;
    case kWorkflowCancelRequested: run.cancel_reason = event.workflow_cancel_requested().reason(); break;
    case kMemoUpdated: run.memo[event.memo_updated().key()] = event.memo_updated().value(); break;

    case kWorkflowTaskCompleted:
      run.seen_through = event.workflow_task_completed().through_event_id();
      run.task.failures.Clear();
      break;

    case kActivityScheduled: ApplySchedule(run, event.activity_scheduled()); break;
    case kActivityStarted: ApplyFirstAttempt(run, event.activity_started()); break;
    case kActivityCancelRequested: ApplyCancelRequest(run, event.activity_cancel_requested().seq()); break;
    case kActivityFailed: ApplyFailure(run, event.activity_failed()); break;
    case kActivityCompleted:
      ApplyOutcome(run, event.activity_completed().seq(), event.activity_completed().attempt(),
                   /*succeeded=*/true);
      break;

    case kTimerStarted:
      run.last_seq = event.timer_started().seq();
      run.timers[run.last_seq] = run.last_event_at + Duration(event.timer_started().duration_ms());
      break;
    case kTimerFired: run.timers.erase(event.timer_fired().seq()); break;
    case kTimerCanceled: run.timers.erase(event.timer_canceled().seq()); break;

    case kChildRequested: ApplyChildRequest(run, event.child_requested()); break;
    case kChildStarted:
      run.children.at(event.child_started().seq()).shown.set_run_id(event.child_started().run_id());
      break;
    case kChildClosed: run.children.erase(event.child_closed().seq()); break;
    case kSignalSent: run.messages.insert(run.last_seq = event.signal_sent().seq()); break;
    case kCancelSent: run.messages.insert(run.last_seq = event.cancel_sent().seq()); break;
    case kMessageDelivered: run.messages.erase(event.message_delivered().seq()); break;
    case kMessageRefused:
      run.messages.erase(event.message_refused().seq());
      run.children.erase(event.message_refused().seq());
      break;

    case kUpdateAccepted:
      (run.updates[event.update_accepted().update().id()] = event.update_accepted().update()).clear_input();
      break;
    case kUpdateCompleted: run.updates.erase(event.update_completed().id()); break;

    case kWorkflowCompleted:
    case kWorkflowFailed:
    case kWorkflowCanceled:
    case kWorkflowTerminated:
    case kWorkflowTimedOut:
    case kWorkflowContinuedAsNew: ApplyClose(run, event); break;

    case kWorkflowTaskFailed:
    case kChildCancelRequested:
    case kSideEffectRecorded:
    case kPatchMarked: break;
    case KIND_NOT_SET: CheckFailed("an event of a kind that this schema version has");
  }
  ForgetSeenEvents(run);
}

void ApplyAttempt(Run& run, Seq seq, const pb::Attempt& attempt) {
  if (seq == kWorkflowTaskSeq) {
    run.task.failures = attempt;
    return;
  }
  Activity& activity = run.activities.at(seq);
  activity.attempt = attempt;
  activity.attempt_stored = true;
}

}  // namespace swarmflow::history
