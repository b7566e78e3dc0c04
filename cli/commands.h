#pragma once

#include "activities/formats/step_log.h"
#include "cli/output/output.h"
#include "cli/train/worker_count.h"
#include "common/program/command_line.h"
#include "swarmflow/training/config.h"

namespace swarmflow::cli {

// Each adds a group of commands. `globals` is filled in before any of them runs.
void AddTrainCommands(CLI::App& app, const Globals& globals);
void AddSteeringCommands(CLI::App& train, const Globals& globals);
void AddResultCommands(CLI::App& train, const Globals& globals);
void AddDataCommands(CLI::App& app, const Globals& globals);
void AddWorkflowCommands(CLI::App& app, const Globals& globals);
void AddActivityCommands(CLI::App& app, const Globals& globals);
void AddBulkCommands(CLI::App& app, const Globals& globals);
void AddQueueCommands(CLI::App& app, const Globals& globals);
void AddBuildCommands(CLI::App& app, const Globals& globals);
void AddScheduleCommands(CLI::App& app, const Globals& globals);
void AddClusterCommands(CLI::App& app, const Globals& globals);
void AddCompletionCommand(CLI::App& app);

// For the completion scripts: the commands or flags that may follow `words`, and begin as its last does.
std::vector<std::string> Completions(const CLI::App& app, const std::vector<std::string>& words);

// `train check`: the sizes of a run that has not started, and with `size` how many such workers it needs.
void PrintRunSizes(const Globals& globals, const training::Config& config, const fs::path& worker,
                   const std::optional<WorkerSize>& size);

// `train metrics`: a row for each step. With several runs, each row begins with its run's name.
using RunMetrics = std::pair<std::string, std::vector<training::LoggedStep>>;
void PrintMetrics(bool as_json, const std::vector<RunMetrics>& runs);

// A footer for a command's help.
inline std::string Examples(const std::vector<std::string>& commands) {
  std::string text = "EXAMPLES:";
  for (const std::string& command : commands) text += "\n  swarmctl " + command;
  return text;
}

inline CLI::App* AddGroup(CLI::App& app, const char* name, const char* help,
                          const std::vector<std::string>& examples) {
  return app.add_subcommand(name, help)->require_subcommand(1)->footer(Examples(examples));
}

// Gives a function that adds commands to a group, all of which read into `flags`.
template <class Flags>
auto CommandAdder(const Globals& globals, const std::shared_ptr<Flags>& flags) {
  return [&globals, flags](CLI::App* group, const char* name, const char* help,
                           void (*run)(const Globals&, const Flags&)) {
    return group->add_subcommand(name, help)->callback([&globals, flags, run] { run(globals, *flags); });
  };
}

}  // namespace swarmflow::cli
