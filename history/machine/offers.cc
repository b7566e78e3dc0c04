#include "history/machine/offers.h"

#include "history/machine/operations/activities.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {

TaskClass ClassOfWorkflowTask(const Run& run) {
  const pb::WorkflowSpec& spec = run.Spec();
  return {{run.key.space, spec.task_queue(), /*workflow=*/true},
          spec.workflow_type(),
          run.build_id,
          LevelOf(spec.priority()),
          spec.priority().fairness_key()};
}

TaskClass ClassOf(const Run& run, const Activity& activity) {
  const pb::Priority& own = activity.request.priority();
  const pb::Priority& inherited = run.Spec().priority();
  return {{run.key.space, QueueOf(run, activity), /*workflow=*/false},
          activity.request.activity_type(),
          BuildOf(run, activity),
          LevelOf(own.level() != 0 ? own : inherited),
          (own.fairness_key().empty() ? inherited : own).fairness_key()};
}

pb::TaskOffer MakeOffer(const TaskClass& task_class, pb::TaskToken token, TimePoint due_since) {
  pb::TaskOffer offer;
  offer.set_namespace_(task_class.queue.space);
  *offer.mutable_token() = std::move(token);
  offer.set_task_queue(task_class.queue.name);
  offer.set_time_ms(ToMillis(due_since));
  offer.set_type(task_class.type);
  if (!task_class.build_id.empty()) offer.set_build_id(task_class.build_id);
  if (task_class.priority != kDefaultPriority) offer.mutable_priority()->set_level(task_class.priority);
  if (!task_class.fairness_key.empty()) offer.mutable_priority()->set_fairness_key(task_class.fairness_key);
  return offer;
}

bool WaitsWith(const Run& run, const TaskClass& task_class, TimePoint time) {
  if (task_class.queue.workflow) {
    return run.task.phase == WorkflowTask::Phase::kOffered && WorkflowTaskDueSince(run) <= time &&
           ClassOfWorkflowTask(run) == task_class;
  }
  return std::ranges::any_of(run.activities | std::views::values, [&](const Activity& activity) {
    return activity.offered && !activity.Running() && FromMillis(activity.attempt.ready_time_ms()) <= time &&
           activity.request.activity_type() == task_class.type && ClassOf(run, activity) == task_class;
  });
}

std::optional<QueueWaits> WaitsIfParkable(const Run& run) {
  if (run.task.phase == WorkflowTask::Phase::kRunning || run.task.callers_wait) return std::nullopt;
  QueueWaits waits;
  const auto add = [&](TaskClass task_class, TimePoint since) {
    QueueWait& wait = waits[std::move(task_class)];
    wait = {wait.tasks + 1, std::min(wait.since, since)};
  };
  if (run.task.phase == WorkflowTask::Phase::kOffered)
    add(ClassOfWorkflowTask(run), WorkflowTaskDueSince(run));
  for (const auto& [seq, activity] : run.activities) {
    // A deferred activity can be parked only without a heartbeat timeout, because the time of the last
    // heartbeat is kept only in memory.
    if (activity.attempt.deferred() && activity.request.heartbeat_ms() == 0) continue;
    if (activity.Running() || activity.request.session() != 0) return std::nullopt;
    if (activity.offered) add(ClassOf(run, activity), FromMillis(activity.attempt.ready_time_ms()));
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
