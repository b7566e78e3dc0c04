#include "history/machine/describe.h"

#include <algorithm>
#include <ranges>

#include "common/contracts/limits.h"
#include "common/random.h"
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
  task.set_paused(attempt.paused());
  if (attempt.deferred()) {
    task.set_state(pb::PendingTask::DEFERRED);
  } else if (running_on != 0) {
    task.set_state(pb::PendingTask::RUNNING);
    task.set_session(running_on);
  } else if (attempt.paused()) {
    task.set_state(pb::PendingTask::PAUSED);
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

std::string StuckReason(const Run& run) {
  constexpr std::size_t kShownBytes = 300;
  const auto cause = [](const pb::Attempt& attempt) {
    return Printable(Abbreviate(attempt.last_failure().message(), kShownBytes));
  };
  if (run.task.failures.number() > 0) return "its workflow task keeps failing: " + cause(run.task.failures);
  const Activity& activity = run.activities.at(*run.stuck_activities.begin());
  const std::string name =
      std::format("activity {} (#{})", activity.request.activity_type(), activity.request.seq());
  if (activity.attempt.paused()) return name + " is paused";
  return std::format("{} has failed {} times: {}", name, activity.attempt.number() - 1,
                     cause(activity.attempt));
}

}  // namespace

void SetChain(pb::RunSummary& summary, const std::string& chain_id) {
  summary.set_chain_id(chain_id);
  // The chain's id is that of its first run, whose history may be gone.
  summary.set_chain_start_time_ms(chain_id == summary.run_id() ? summary.start_time_ms()
                                                               : ToMillis(TimeOfUuid(chain_id)));
}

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
  summary.mutable_typed_attributes()->insert(run.typed_attributes.begin(), run.typed_attributes.end());
  summary.set_build_id(run.build_id);
  SetChain(summary, run.ChainId());
  if (run.Stuck()) summary.set_stuck_reason(StuckReason(run));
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
    task.set_build_id(run.build_id);
  }
  response.set_pending_activities(static_cast<std::uint32_t>(run.activities.size()));
  // The stuck activities are shown, however many older ones there are.
  std::set<Seq> shown(std::from_range, run.stuck_activities | std::views::take(kMaxDescribed));
  for (const Seq seq : run.activities | std::views::keys | std::views::take(kMaxDescribed)) {
    if (shown.size() < kMaxDescribed) shown.insert(seq);
  }
  for (const Seq seq : shown) {
    const Activity& activity = run.activities.at(seq);
    pb::PendingTask& task = *response.add_pending();
    task = DescribeAttempt(activity.attempt, activity.attempt.session(), now);
    task.set_seq(seq);
    task.set_cancel_requested(activity.cancel_requested);
    task.set_activity_type(activity.request.activity_type());
    task.set_attempt(activity.attempt.number());
    task.set_task_queue(QueueOf(run, activity));
    task.set_build_id(BuildOf(run, activity));
    if (!activity.Running()) task.set_session(activity.request.session());
  }
  return response;
}

}  // namespace swarmflow::history
