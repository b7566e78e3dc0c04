#pragma once

// What a client does with a training run that needs the run's files on its own machine.

#include <optional>
#include <string>

#include "activities/formats/step_log.h"
#include "swarmflow/client.h"
#include "training_sdk/manifest.h"
#include "training_sdk/runs.h"

namespace swarmflow::training {

// Asks a worker program to describe the model. Empty means the swarmflow-worker beside this program. Throws
// std::runtime_error with the worker's reason.
Manifest AskForManifest(const Config& config, const fs::path& worker = {});

// The workflow that runs the loop, and its task queue.
struct LoopWorkflow {
  std::string task_queue{kDefaultTaskQueue};
  std::string type{kTrain.name};
};

// Whether the run that has claimed a checkpoint folder is still open. Throws RpcError.
OwnerState StateOfOwner(const Client& client, const v1::RunIdentity& owner);

// Checks on this machine what a worker will check of the data and the initial weights, short of tokenizing.
void CheckInputs(const Request& request);

// Refuses to go on with a run under another configuration than it has.
void ExpectSameConfig(const Training& existing, const Config& config, std::string_view remedy);

// Starts a run, unless an open one has the id, and says whether it did. With `check_files`, it first refuses
// inputs and a checkpoint directory that cannot be used.
bool StartNew(const Client& client, const std::string& id, const LoopWorkflow& loop, const Request& request,
              bool check_files);

// As StartNew, but it attaches to a run that has the id and the configuration, even if that has ended.
bool StartOrAttach(const Client& client, const std::string& id, const LoopWorkflow& loop,
                   const Request& request, bool check_files);

// All that has happened to the run, oldest first. Without its checkpoint.dir, only the last events are known.
std::vector<nlohmann::ordered_json> EventsOf(const Client& client, const std::string& id);

// Each step once, with its validation after it. The steps since the last checkpoint are known only while a
// worker answers.
std::vector<LoggedStep> StepsOf(const Client& client, const std::string& id);

}  // namespace swarmflow::training
