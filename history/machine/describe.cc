#include "history/machine/describe.h"

#include <algorithm>
#include <ranges>

#include "common/limits.h"
#include "common/text.h"
#include "history/machine/activities.h"

namespace swarmflow::history {
namespace {

constexpr std::size_t kMaxDescribedActivities = 100;

pb::PendingTask DescribeAttempt(const pb::Attempt& attempt, SessionId running_on, TimePoint now) {
  pb::PendingTask task;
  if (attempt.has_last_failure()) {
    const pb::Failure& failure = attempt.last_failure();
    *task.mutable_last_failure() =
        MakeFailure(failure.kind(), failure.type(), Abbreviate(failure.message(), kMaxReasonBytes));
  }
  if (running_on != 0) {
    task.set_state(pb::PendingTask::RUNNING);
    task.set_session(running_on);
  } else if (FromMillis(attempt.ready_time_ms()) > now) {
    task.set_state(pb::PendingTask::BACKING_OFF);
    task.set_retry_time_ms(attempt.ready_time_ms());
  }
  return task;
}

}  // namespace

pb::RunSummary Summarize(const Run& run) {
  pb::RunSummary summary;
  summary.set_workflow_id(run.key.id);
  summary.set_run_id(run.run_id);
  summary.set_workflow_type(run.workflow_type);
  summary.set_task_queue(run.task_queue);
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

  if (run.HasUnseenEvents()) {
    const bool running = run.task.phase == WorkflowTask::Phase::kRunning;
    pb::PendingTask& task = *response.add_pending();
    task = DescribeAttempt(run.task.failures, running ? run.task.session : 0, now);
    task.set_attempt(run.task.failures.number() + 1);
    task.set_task_queue(run.task_queue);
  }
  response.set_pending_activities(static_cast<std::uint32_t>(run.activities.size()));
  for (const auto& [seq, activity] : run.activities | std::views::take(kMaxDescribedActivities)) {
    pb::PendingTask& task = *response.add_pending();
    task = DescribeAttempt(activity.attempt, activity.attempt.session(), now);
    task.set_seq(seq);
    task.set_activity_type(activity.request.activity_type());
    task.set_attempt(activity.attempt.number());
    task.set_task_queue(QueueOf(run, activity));
    if (!activity.Running()) task.set_session(activity.request.session());
  }
  return response;
}

}  // namespace swarmflow::history
