#pragma once

// Training runs, as a client of the engine sees them. None of this needs a worker.

#include <optional>
#include <string>

#include "activities/formats/step_log.h"
#include "swarmflow/client.h"
#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

struct Training {
  Config config;
  Progress progress;  // With the engine's word on its status, and on what it waits for.
};

// Throws RpcError, or std::runtime_error for a workflow of another type.
Training DescribeTraining(const Client& client, const std::string& id);

// The run with this id, unless there is none or it failed, which a run does only before it begins.
std::optional<Training> FindTraining(const Client& client, const std::string& id);

// Throws RpcError.
OwnerState StateOfOwner(const Client& client, const v1::RunIdentity& owner);

// Checks on this machine what a worker will check of the data and the initial weights, short of tokenizing.
void CheckInputs(const Request& request);

// Refuses to go on with a run under another configuration than it has.
void ExpectSameConfig(const Training& existing, const Config& config, std::string_view remedy);

// Starts a run, unless an open one has the id, and says whether it did. With `check_files`, it first refuses
// inputs and a checkpoint directory that cannot be used.
bool StartNew(const Client& client, const std::string& id, const std::string& task_queue,
              const Request& request, bool check_files);

// The same, but it attaches to a run that has the id and the configuration, even if that has ended.
bool StartOrAttach(const Client& client, const std::string& id, const std::string& task_queue,
                   const Request& request, bool check_files);

// All that has happened to the run, oldest first. Without its checkpoint.dir, only the last events are known.
std::vector<nlohmann::ordered_json> EventsOf(const Client& client, const std::string& id);

// Each step once, with its validation after it. The steps since the last checkpoint are known only while a
// worker answers.
std::vector<LoggedStep> StepsOf(const Client& client, const std::string& id);

inline bool HasEnded(const Progress& progress) {
  return progress.status != "running" && progress.status != "paused";
}

}  // namespace swarmflow::training
