#include "server/obstacles.h"

#include <algorithm>

namespace swarmflow::server {
namespace {

constexpr int kMaxObstacles = 10;

std::vector<std::string> ObstaclesOf(const pb::PendingTask& task, const std::string& space,
                                     const matching::Service& matching) {
  std::vector<std::string> obstacles;
  const bool workflow = task.seq() == kWorkflowTaskSeq;
  if (task.session() != 0) {
    const matching::Session* session = matching.Find(task.session());
    if (session != nullptr && !session->welcomed) {
      obstacles.push_back(std::format("worker {} is not connected", session->Registration().name()));
    }
  } else if (!matching.Queues().Polled(space, task.task_queue(), workflow)) {
    obstacles.push_back(std::format("no worker polls task queue '{}' for {}", task.task_queue(),
                                    workflow ? "workflows" : "activities"));
  }
  if (task.has_last_failure()) {
    const std::string retry =
        task.state() == pb::PendingTask::BACKING_OFF
            ? "; the next attempt is due at " + FormatTime(FromMillis(task.retry_time_ms()))
            : "";
    obstacles.push_back(std::format("{} failed attempt {}: {}{}",
                                    workflow ? "the workflow task" : "activity " + task.activity_type(),
                                    task.attempt() - 1, task.last_failure().message(), retry));
  }
  return obstacles;
}

}  // namespace

void AddObstacles(pb::DescribeWorkflowResponse& description, const std::string& space,
                  const matching::Service& matching) {
  for (const pb::PendingTask& task : description.pending()) {
    for (std::string& obstacle : ObstaclesOf(task, space, matching)) {
      if (description.obstacles_size() < kMaxObstacles &&
          !std::ranges::contains(description.obstacles(), obstacle)) {
        description.add_obstacles(std::move(obstacle));
      }
    }
  }
}

}  // namespace swarmflow::server
