#include "cli/train/train_flags.h"

#include "cli/local/local_folder.h"

namespace swarmflow::cli {

void AddConfigSources(CLI::App& command, training::ConfigSources& sources) {
  command.add_option("--data", sources.data, "The file or folder of data, in place of data.path")
      ->type_name("PATH");
  command.add_option("--model", sources.model, "A pretrained model: a folder, or hf://ORG/NAME[@REVISION]")
      ->type_name("SOURCE");
  command.add_option("--set", sources.settings, "Override a key, as in --set optimizer.lr=0.001")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->check([](const std::string& text) { return text.contains('=') ? "" : "write it as KEY=VALUE"; });
}

void AddWorkerProgram(CLI::App& command, fs::path& program) {
  command.add_option("--worker", program, "A worker of your own, for a custom model")
      ->type_name("PROGRAM")
      ->check(CLI::ExistingFile.description(""));
}

void AddRunChoice(CLI::App& command, std::string& id, fs::path& dir) {
  CLI::Option* by_id = command.add_option("ID", id, "The run's id");
  command.add_option("--dir", dir, "The folder of a `train local`, in place of an ID")
      ->type_name("DIR")
      ->excludes(by_id);
}

training::Training ChosenTraining(const Globals& globals, const std::string& id, const fs::path& dir) {
  if (id.empty() && dir.empty()) throw CLI::RequiredError("an ID, or --dir DIR,");
  if (dir.empty()) return training::DescribeTraining(globals.Connect(), id);
  std::optional<LocalStatus> saved = ReadLocalStatus(dir);
  if (!saved)
    throw std::runtime_error(
        std::format("{} holds no run; give the --dir of a `swarmctl train local`", dir.string()));
  return {std::move(saved->config), std::move(saved->progress)};
}

}  // namespace swarmflow::cli
