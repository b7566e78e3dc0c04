#include "server/api/obstacles.h"

#include <algorithm>

namespace swarmflow::server {
namespace {

constexpr int kMaxObstacles = 10;
constexpr Duration kLongWait{1000};

std::vector<std::string> ObstaclesOf(pb::PendingTask& task, const Result<pb::QueueStatus>& queue,
                                     TimePoint now) {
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
  } else if (task.state() != pb::PendingTask::DEFERRED) {
    const auto& backlog = workflow ? queue->backlog().workflows() : queue->backlog().activities();
    const std::string_view kind = workflow ? "workflows" : "activities";
    if (backlog.pollers() == 0) {
      obstacles.push_back(std::format("no worker polls task queue '{}' for {}", task.task_queue(), kind));
    } else if (task.state() == pb::PendingTask::QUEUED && backlog.tasks() > 0 &&
               now - FromMillis(task.since_time_ms()) >= kLongWait) {
      obstacles.push_back(std::format("every slot for {} on task queue '{}' is busy, and {} wait", kind,
                                      task.task_queue(), backlog.tasks()));
    }
  }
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
  for (pb::PendingTask& task : *description.mutable_pending()) {
    for (std::string& obstacle : ObstaclesOf(task, queues.at(task.task_queue()), now)) {
      if (description.obstacles_size() < kMaxObstacles &&
          !std::ranges::contains(description.obstacles(), obstacle)) {
        description.add_obstacles(std::move(obstacle));
      }
    }
  }
}

}  // namespace swarmflow::server
