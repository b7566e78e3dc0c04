#include "history/machine/describe.h"

#include <algorithm>
#include <ranges>

#include "common/contracts/limits.h"
#include "common/text.h"
#include "history/machine/operations/activities.h"

namespace swarmflow::history {
namespace {

constexpr std::size_t kMaxDescribed = 100;

pb::PendingTask DescribeAttempt(const pb::Attempt& attempt, SessionId running_on, TimePoint now) {
  pb::PendingTask task;
  if (attempt.has_last_failure()) {
    const pb::Failure& failure = attempt.last_failure();
    *task.mutable_last_failure() =
        MakeFailure(failure.kind(), failure.type(), Abbreviate(failure.message(), kMaxReasonBytes));
  }
  task.set_since_time_ms(running_on != 0 ? attempt.start_time_ms() : attempt.ready_time_ms());
  if (attempt.has_heartbeat_details() && attempt.heartbeat_details().data().size() <= kMaxReasonBytes) {
    *task.mutable_heartbeat_details() = attempt.heartbeat_details();
  }
  if (attempt.deferred()) {
    task.set_state(pb::PendingTask::DEFERRED);
  } else if (running_on != 0) {
    task.set_state(pb::PendingTask::RUNNING);
    task.set_session(running_on);
  } else if (FromMillis(attempt.ready_time_ms()) > now) {
    task.set_state(pb::PendingTask::BACKING_OFF);
    task.set_retry_time_ms(attempt.ready_time_ms());
  }
  return task;
}

void DescribeRelations(const Run& run, pb::DescribeWorkflowResponse& response) {
  response.set_chain_id(run.ChainId());
  response.set_attempt(run.started.attempt());
  if (run.started.has_parent()) *response.mutable_parent() = run.started.parent();
  response.set_cancel_requested(run.cancel_reason.has_value());
  const TimePoint deadline = std::min(run.run_deadline, run.chain_deadline);
  if (run.Open() && deadline != kNever) response.set_deadline_time_ms(ToMillis(deadline));
  response.set_pending_children(static_cast<std::uint32_t>(run.children.size()));
  for (const auto& [seq, child] : run.children | std::views::take(kMaxDescribed))
    *response.add_children() = child.shown;
  for (const auto& [id, update] : run.updates | std::views::take(kMaxDescribed))
    *response.add_updates() = update;
}

}  // namespace

pb::RunSummary Summarize(const Run& run) {
  pb::RunSummary summary;
  summary.set_workflow_id(run.key.id);
  summary.set_run_id(run.run_id);
  summary.set_workflow_type(run.Spec().workflow_type());
  summary.set_task_queue(run.Spec().task_queue());
  summary.mutable_attributes()->insert(run.attributes.begin(), run.attributes.end());
  summary.set_status(run.status);
  summary.set_start_time_ms(ToMillis(run.started_at));
  summary.set_close_time_ms(run.closing_event.time_ms());
  return summary;
}

pb::DescribeWorkflowResponse Describe(const Run& run, TimePoint now) {
  now = std::max(now, run.last_event_at);
  pb::DescribeWorkflowResponse response;
  *response.mutable_run() = Summarize(run);
  response.set_history_events(run.last_event_id);
  response.set_history_bytes(run.history_bytes);
  response.mutable_memo()->insert(run.memo.begin(), run.memo.end());
  if (!run.Open()) *response.mutable_closing_event() = run.closing_event;
  if (!run.timers.empty()) {
    response.set_next_timer_time_ms(ToMillis(std::ranges::min(run.timers | std::views::values)));
  }

  response.set_pending_timers(static_cast<std::uint32_t>(run.timers.size()));
  DescribeRelations(run, response);

  if (run.task.delayed) {
    response.set_delayed_until_time_ms(ToMillis(run.first_task_at));
  } else if (run.HasUnseenEvents()) {
    const bool running = run.task.phase == WorkflowTask::Phase::kRunning;
    pb::PendingTask& task = *response.add_pending();
    task = DescribeAttempt(run.task.failures, running ? run.task.session : 0, now);
    task.set_attempt(run.task.failures.number() + 1);
    task.set_task_queue(run.Spec().task_queue());
  }
  response.set_pending_activities(static_cast<std::uint32_t>(run.activities.size()));
  for (const auto& [seq, activity] : run.activities | std::views::take(kMaxDescribed)) {
    pb::PendingTask& task = *response.add_pending();
    task = DescribeAttempt(activity.attempt, activity.attempt.session(), now);
    task.set_seq(seq);
    task.set_cancel_requested(activity.cancel_requested);
    task.set_activity_type(activity.request.activity_type());
    task.set_attempt(activity.attempt.number());
    task.set_task_queue(QueueOf(run, activity));
    if (!activity.Running()) task.set_session(activity.request.session());
  }
  return response;
}

}  // namespace swarmflow::history
