#pragma once

#include "cli/output.h"
#include "common/command_line.h"
#include "workflows/config.h"

namespace swarmflow::cli {

// Each adds a group of commands. `globals` is filled in before any of them runs.
void AddTrainCommands(CLI::App& app, const Globals& globals);
void AddWorkflowCommands(CLI::App& app, const Globals& globals);
void AddClusterCommands(CLI::App& app, const Globals& globals);

// `train check`: the sizes of a run that has not started.
void PrintRunSizes(const Globals& globals, const training::Config& config);

}  // namespace swarmflow::cli
