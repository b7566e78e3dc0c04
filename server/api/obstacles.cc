#include "server/api/obstacles.h"

#include <algorithm>

#include "matching/routing.h"

namespace swarmflow::server {
namespace {

constexpr int kMaxObstacles = 10;
constexpr Duration kLongWait{1000};

// Says why a task that a worker could take has waited for long.
std::string WhyWaiting(const QueueKey& key, const pb::DescribeTaskQueueResponse& queue) {
  const std::uint64_t waiting = (key.workflow ? queue.workflows() : queue.activities()).tasks();
  if (waiting == 0) return "";
  const pb::QueueLimits& limits = queue.settings().limits();
  if (key.workflow || limits.ByteSizeLong() == 0) {
    return std::format("every slot for {} on task queue '{}' is busy, and {} wait",
                       key.workflow ? "workflows" : "activities", key.name, waiting);
  }
  const std::string rate = limits.per_second() > 0 ? std::format("{} a second", limits.per_second()) : "";
  const std::string at_once = limits.at_once() > 0 ? std::format("{} at once", limits.at_once()) : "";
  return std::format("task queue '{}' limits its activities to {}{}{}, and {} wait", key.name, rate,
                     rate.empty() || at_once.empty() ? "" : " and ", at_once, waiting);
}

std::vector<std::string> ObstaclesOf(const pb::RunSummary& run, pb::PendingTask& task,
                                     const Result<pb::QueueStatus>& queue, TimePoint now) {
  std::vector<std::string> obstacles;
  const bool workflow = task.seq() == kWorkflowTaskSeq;
  if (!queue) {
    obstacles.push_back(
        std::format("task queue '{}' is out of reach: {}", task.task_queue(), queue.error().message));
  } else if (task.session() != 0) {
    for (const pb::WorkerStatus& worker : queue->workers()) {
      if (worker.registration().session() == task.session()) task.set_worker(worker.registration().name());
    }
    for (const pb::Registration& worker : queue->absent()) {
      if (worker.session() != task.session()) continue;
      task.set_worker(worker.name());
      obstacles.push_back(std::format("worker {} is not connected", worker.name()));
    }
  } else if (task.state() == pb::PendingTask::QUEUED || task.state() == pb::PendingTask::BACKING_OFF) {
    const QueueKey key{.name = task.task_queue(), .workflow = workflow};
    const matching::Route route{
        workflow ? run.workflow_type() : task.activity_type(),
        matching::BuildFor(task.build_id(), queue->backlog().settings().builds(), run.workflow_id())};
    std::string obstacle = matching::WhyUnserved(key, route, queue->workers());
    if (obstacle.empty() && task.state() == pb::PendingTask::QUEUED &&
        now - FromMillis(task.since_time_ms()) >= kLongWait)
      obstacle = WhyWaiting(key, queue->backlog());
    if (!obstacle.empty()) obstacles.push_back(std::move(obstacle));
  }
  if (task.paused())
    obstacles.push_back(std::format("activity {} (#{}) is paused", task.activity_type(), task.seq()));
  if (task.has_last_failure()) {
    const std::string retry =
        task.state() == pb::PendingTask::BACKING_OFF
            ? "; the next attempt is due in " +
                  FormatDuration(std::max(FromMillis(task.retry_time_ms()) - now, Duration(0)))
            : "";
    obstacles.push_back(std::format("{} failed attempt {}: {}{}",
                                    workflow ? "the workflow task" : "activity " + task.activity_type(),
                                    task.attempt() - 1, task.last_failure().message(), retry));
  }
  return obstacles;
}

}  // namespace

void AddObstacles(pb::DescribeWorkflowResponse& description,
                  const std::map<std::string, Result<pb::QueueStatus>>& queues, TimePoint now) {
  const pb::RunSummary& run = description.run();
  if (const Result<pb::QueueStatus>& own = queues.at(run.task_queue())) {
    const matching::Route route{
        run.workflow_type(),
        matching::BuildFor(run.build_id(), own->backlog().settings().builds(), run.workflow_id())};
    description.set_unserved(
        matching::WhyUnserved({.name = run.task_queue(), .workflow = true}, route, own->workers()));
  }
  for (pb::PendingTask& task : *description.mutable_pending()) {
    for (std::string& obstacle : ObstaclesOf(run, task, queues.at(task.task_queue()), now)) {
      if (description.obstacles_size() < kMaxObstacles &&
          !std::ranges::contains(description.obstacles(), obstacle)) {
        description.add_obstacles(std::move(obstacle));
      }
    }
  }
}

}  // namespace swarmflow::server
