#pragma once

// What several of the train commands take.

#include "activities/client/config_file.h"
#include "cli/flags.h"
#include "training_sdk/runs.h"

namespace swarmflow::cli {

// --data, --model and --set.
void AddConfigSources(CLI::App& command, training::ConfigSources& sources);
void AddWorkerProgram(CLI::App& command, fs::path& program);

// An ID or --dir, and the run that they name.
void AddRunChoice(CLI::App& command, std::string& id, fs::path& dir);
training::Training ChosenTraining(const Globals& globals, const std::string& id, const fs::path& dir);

}  // namespace swarmflow::cli
