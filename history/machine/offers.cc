#include "history/machine/offers.h"

#include "history/machine/operations/activities.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {

std::optional<QueueWaits> WaitsIfParkable(const Run& run) {
  if (run.task.phase == WorkflowTask::Phase::kRunning || run.task.callers_wait) return std::nullopt;
  QueueWaits waits;
  const auto add = [&](const std::string& queue, bool workflow, TimePoint since) {
    QueueWait& wait = waits[{run.key.space, queue, workflow}];
    wait = {wait.tasks + 1, std::min(wait.since, since)};
  };
  if (run.task.phase == WorkflowTask::Phase::kOffered)
    add(run.Spec().task_queue(), /*workflow=*/true, WorkflowTaskDueSince(run));
  for (const auto& [seq, activity] : run.activities) {
    // A deferred activity can be parked only without a heartbeat timeout, because the time of the last
    // heartbeat is kept only in memory.
    if (activity.attempt.deferred() && activity.request.heartbeat_ms() == 0) continue;
    if (activity.Running() || activity.request.session() != 0) return std::nullopt;
    if (activity.offered)
      add(QueueOf(run, activity), /*workflow=*/false, FromMillis(activity.attempt.ready_time_ms()));
  }
  return waits;
}

std::vector<pb::TaskToken> Park(Run& run) {
  run.parked = true;
  std::vector<pb::TaskToken> offered;
  if (std::exchange(run.task.phase, WorkflowTask::Phase::kNone) == WorkflowTask::Phase::kOffered)
    offered.push_back(run.Token(kWorkflowTaskSeq, run.task.serial));
  for (auto& [seq, activity] : run.activities) {
    if (std::exchange(activity.offered, false)) offered.push_back(run.Token(seq, activity.attempt.number()));
  }
  return offered;
}

void OfferAgain(Transition& change, const std::function<bool(const std::string&)>& lost) {
  Run& run = change.run;
  if (run.task.phase != WorkflowTask::Phase::kNone && lost(run.Spec().task_queue()))
    OfferWorkflowTask(change);
  for (auto& [seq, activity] : run.activities) {
    if (!activity.offered || !lost(QueueOf(run, activity))) continue;
    activity.offered = false;
    activity.heartbeat_at = change.now;
    change.Touch(seq);
  }
}

void RestartTimeouts(Transition& change) {
  for (auto& [seq, activity] : change.run.activities) {
    if (!activity.attempt.deferred()) activity.heartbeat_at = change.now;
  }
}

}  // namespace swarmflow::history
