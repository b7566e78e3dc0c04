#pragma once

// Training runs, as the engine's API shows them. None of this needs a worker, or the run's files.

#include <optional>
#include <string>

#include "swarmflow/client.h"
#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

struct Training {
  Config config;
  Progress progress;  // With the engine's word on its status, and on what it waits for.
};

// Whether the workflow is kTrain, or a user's own loop on a Swarm.
bool IsTraining(const RunDescription& run);

// Throws RpcError, or std::runtime_error for a workflow that is not a training run.
Training DescribeTraining(const Client& client, const std::string& id);

// The run with this id, unless there is none or it failed, which a run does only before it begins.
std::optional<Training> FindTraining(const Client& client, const std::string& id);

// The ids of the newest training runs that have one of these statuses. With `task_queue`, it gives only those
// whose stage workers serve that queue.
std::vector<std::string> ListTrainings(const Client& client, const std::vector<RunStatus>& statuses,
                                       std::size_t limit, const std::string& task_queue = "");

inline bool HasEnded(const Progress& progress) {
  return progress.status != "running" && progress.status != "paused";
}

}  // namespace swarmflow::training
