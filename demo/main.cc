// Trains a small model twice, the second time under SIGKILLs, and compares the weights.

#include <absl/strings/str_replace.h>

#include <iostream>

#include "activities/client/config_file.h"
#include "cli/local/local_run.h"
#include "cli/train/generate_text.h"
#include "common/program/command_line.h"
#include "common/program/stop_signal.h"
#include "common/text.h"
#include "swarmflow/training.h"

namespace swarmflow::demo {
namespace {

using training::Progress;

training::Config DemoConfig(const fs::path& data) {
  training::Config config;
  config.data = {.path = training::ResolvePath(data), .validation_fraction = 0};
  config.model.width = 96;
  config.model.layers = 2;
  config.model.context = 48;
  config.batch = {.microbatches = 4, .microbatch_size = 8};
  config.optimizer.lr = 0.006;
  config.steps = 600;
  return config;
}

fs::path GatherText(const std::vector<fs::path>& files, const fs::path& folder) {
  if (files.size() == 1) return files.front();
  std::string text;
  for (const fs::path& file : files) text += ReadFile(file);
  // So small a model would learn from indented blocks to write nothing but spaces.
  text.erase(
      std::ranges::unique(text, [](char left, char right) { return left == ' ' && right == ' '; }).begin(),
      text.end());
  WriteFile(folder / "text.txt", text);
  return folder / "text.txt";
}

// Returns the digest of the exported weights.
std::string TrainOnce(const fs::path& folder, const training::Config& config, bool disturb) {
  fs::remove_all(folder);
  cli::ProgressView view;
  cli::LocalRun run(folder, {config}, {.workers = 2}, view);
  int kills = 0;
  const auto kill = [&](const std::string& what, Process& process, std::int64_t step) {
    view.Say(std::format("*** step {}: SIGKILL for {} (process {})", step, what, process.Id()));
    process.Stop(SIGKILL);
    ++kills;
  };
  const Progress end = run.Follow([&](const Progress& progress) {
    // Well past a checkpoint, so that there are steps to lose.
    const bool has_unsaved_steps = progress.step - progress.checkpoint_step.value_or(0) >= 10;
    if (disturb && kills == 0 && progress.step >= config.steps / 4 && has_unsaved_steps) {
      kill("worker w2, which has the only copy of its layers", *run.Cluster().Workers().at("w2"),
           progress.step);
    } else if (kills == 1 && progress.step >= 2 * config.steps / 3) {
      kill("the server", run.Cluster().Server(), progress.step);
    }
  });
  if (end.status != "completed")
    throw std::runtime_error(std::format("the run is {}: {}", end.status, end.message.value_or("")));
  if (disturb && kills != 2) throw std::runtime_error("the run ended before both processes could be killed");
  return training::ExportWeights({folder / "checkpoints", folder / "weights.safetensors", config.steps})
      .sha256;
}

void RunDemo(const std::vector<fs::path>& files, const fs::path& folder) {
  CatchStopSignals();
  MakeDirectories(folder);
  const training::Config config = DemoConfig(GatherText(files, folder));
  training::CheckInputs({config});
  std::cerr << std::format(
      "Training a reversible transformer of {} parameters on {} of text.\n"
      "Two worker processes hold its layers, and PostgreSQL records every pass.\n\n"
      "1. Undisturbed\n",
      FormatCount(training::AskForManifest(config).ParameterCount()),
      FormatBytes(fs::file_size(config.data.path)));
  const std::string calm = TrainOnce(folder / "undisturbed", config, /*disturb=*/false);
  std::cerr << "\n2. The same run, while a worker and the server are killed\n";
  const std::string disturbed = TrainOnce(folder / "killed", config, /*disturb=*/true);

  std::cout << std::format("\nSHA-256 of the weights\n  undisturbed  {}\n  killed       {}\n", calm,
                           disturbed)
            << std::flush;
  if (calm != disturbed) throw std::runtime_error("the weights differ, which is a bug in Swarmflow");
  const cli::GenerateOptions sample{.prompt = "The ", .length = 240, .temperature = 0.6};
  const std::string text =
      sample.prompt + cli::GenerateText(folder / "killed" / "checkpoints", config.steps, sample).text;
  std::cout << std::format(
      "They are identical.\n\nWhat the model writes after these few seconds:\n  {0}\n\n"
      "Try next:\n"
      "  {1} train describe --dir {2}\n"
      "  {1} train generate --dir {2} --prompt 'A worker'\n"
      "  {1} train local --data YOUR_TEXT_FILE    # Ctrl-C stops it, and the same command resumes\n",
      absl::StrReplaceAll(Printable(text, "\n"), {{"\n", "\n  "}}),
      fs::proximate(SiblingProgram("swarmctl")).string(), (folder / "killed").string());
}

int DemoMain(int argc, char** argv) {
  std::vector<fs::path> files;
  fs::path folder;
  CLI::App app("Trains a small model twice, once under SIGKILLs, and compares the weights.",
               "swarmflow-demo");
  app.add_option("TEXT_FILE", files, "The text to train on")->required();
  app.add_option("--dir", folder, "Where to keep the two runs, replacing those of an earlier demonstration")
      ->required();
  app.callback([&] { RunDemo(files, fs::proximate(folder)); });
  return RunCommandLine(app, argc, argv);
}

}  // namespace
}  // namespace swarmflow::demo

int main(int argc, char** argv) { return swarmflow::demo::DemoMain(argc, argv); }
