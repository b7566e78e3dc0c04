#include "tests/support/training_support.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <array>
#include <random>

#include "activities/data/run_data.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/config_json.h"

namespace swarmflow::test {

std::string SampleText(std::size_t bytes) {
  constexpr std::array kWords = {"the ",   "worker ", "history ", "replays ",
                                 "every ", "step ",   "again.\n", "layer "};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::string text;
  while (text.size() < bytes) text += kWords[random() % kWords.size()];
  return text.substr(0, bytes);
}

training::Config TinyConfig(const fs::path& folder, std::int64_t steps) {
  WriteFile(folder / "text.txt", SampleText());
  return {.data = {.path = folder / "text.txt"},
          .eval = {.every_steps = 25, .max_tokens = 2000},
          .model = {.layers = 4, .width = 16, .heads = 2, .head_size = 4, .widening = 2, .context = 12},
          .batch = {.microbatches = 3, .microbatch_size = 4},
          .optimizer = {.lr = 0.01, .weight_decay = 0.01},
          .checkpoint = {.dir = folder / "checkpoints", .every_steps = 10, .keep = 3},
          // Measured speeds depend on what else the machine is doing.
          .placement = {.balance = training::Balance::kEven},
          .steps = steps};
}

training::Manifest PlainManifest(const training::Config& config) {
  const training::ModelConfig& model = config.model;
  training::Manifest manifest;
  for (int index = 0; index < training::LayerCount(model); ++index) {
    const std::string name = training::LayerName(model, index);
    const std::int64_t rows = index == 0 || index > model.layers ? model.vocab : 3 * model.width;
    manifest.layers.push_back(
        {.parameters = {{name + ".weight", {rows, model.width}}, {name + ".bias", {rows}}},
         .cost = index == 0 ? 32.0 * static_cast<double>(model.width)
                            : 4.0 * static_cast<double>(rows * model.width),
         .activation_bytes = 40 * static_cast<std::uint64_t>(model.width)});
  }
  return manifest;
}

v1::RunIdentity PreparedRun(const training::Config& config) {
  v1::RunIdentity run;
  training::RunData(config).Prepare(run);
  return run;
}

fs::path WriteCheckpoint(const training::Config& config, v1::RunIdentity run, std::int64_t step) {
  run.set_config(training::ConfigToJson(config).dump());
  const training::RunFolder folder(config.checkpoint.dir);
  folder.Claim(run, [](const v1::RunIdentity& /*owner*/) { return training::OwnerState::kEnded; });
  v1::CommitCheckpointInput commit;
  *commit.mutable_run() = run;
  commit.set_step(step);
  const fs::path path = folder.CheckpointPath(std::format("step-{:08}-p1", step));
  const training::Manifest manifest = PlainManifest(config);
  for (int layer = 0; layer < training::LayerCount(config.model); ++layer) {
    std::deque<std::string> values;
    std::vector<training::TensorView> tensors;
    for (const std::string_view prefix :
         {std::string_view(), training::kFirstMoment, training::kSecondMoment}) {
      for (const training::ParameterShape& shape : manifest.layers[layer].parameters)
        tensors.push_back(
            {std::string(prefix) + shape.name, shape.sizes, values.emplace_back(4 * shape.Count(), '0')});
    }
    *commit.add_files() =
        training::WriteLayerFile(path, training::LayerName(config.model, layer), [&](const auto& write) {
          write(training::SafetensorsHeader(tensors));
          for (const training::TensorView& tensor : tensors) write(tensor.bytes);
        });
  }
  training::WriteManifest(path, commit);
  return path;
}

fs::path SaveConfig(const fs::path& folder, const training::Config& config) {
  WriteFile(folder / "config.json", training::ConfigToJson(config).dump(2));
  return folder / "config.json";
}

ProgramOutput Swarmctl(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), ProgramPath("swarmctl"));
  return RunProgram(std::move(arguments));
}

nlohmann::json SwarmctlJson(std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"--output", "json"});
  const ProgramOutput result = Swarmctl(std::move(arguments));
  if (result.status != 0) throw std::runtime_error("swarmctl failed: " + result.errors);
  return nlohmann::json::parse(
      std::vector<std::string>(absl::StrSplit(result.output, '\n', absl::SkipEmpty())).back());
}

void StartWorkers(TestCluster& cluster, int count) {
  for (auto i = std::ssize(cluster.Workers()) + 1; i <= count; ++i)
    cluster.StartWorker(std::format("w{}", i));
  cluster.AwaitWorkers();
}

void StartTraining(TestCluster& cluster, const std::string& id, const training::Config& config) {
  training::StartOrAttach(cluster.MakeClient(), id, {}, {config},
                          /*check_files=*/false);
}

training::Progress ProgressOf(TestCluster& cluster, const std::string& id) {
  return training::DescribeTraining(cluster.MakeClient(), id).progress;
}

training::Progress AwaitStatus(TestCluster& cluster, const std::string& id, const std::string& status) {
  return AwaitStatus(cluster.MakeClient(), id, status);
}

training::Progress AwaitStatus(const Client& client, const std::string& id, const std::string& status) {
  training::Progress progress;
  for (bool arrived = false; !arrived;) {
    WaitUntil([&, reached = progress.step] {
      std::this_thread::sleep_for(20ms);
      progress = training::DescribeTraining(client, id).progress;
      arrived = progress.status == status || training::HasEnded(progress);
      return arrived || progress.step > reached;
    });
  }
  EXPECT_EQ(progress.status, status) << progress.message.value_or("");
  return progress;
}

std::set<std::string> WorkersIn(const training::Progress& progress) {
  std::set<std::string> names;
  for (const training::Progress::Stage& stage : progress.stages) names.insert_range(stage.workers);
  return names;
}

training::Progress AwaitWorking(TestCluster& cluster, const std::string& id, std::size_t workers) {
  const Client client = cluster.MakeClient();
  const auto running = [&](const std::string& name) {
    return cluster.Workers().contains(name) && cluster.Workers().at(name)->Running();
  };
  training::Progress progress;
  std::int64_t since = INT64_MAX;
  WaitUntil([&] {
    std::this_thread::sleep_for(20ms);
    progress = training::DescribeTraining(client, id).progress;
    const std::set<std::string> names = WorkersIn(progress);
    since = names.size() == workers && std::ranges::all_of(names, running) ? std::min(since, progress.step)
                                                                           : INT64_MAX;
    return progress.step > since;
  });
  return progress;
}

std::string EventTexts(const Client& client, const std::string& id, const std::string& kind) {
  std::string texts;
  for (const nlohmann::ordered_json& event : training::EventsOf(client, id)) {
    if (event["event"] == kind) texts += event["text"].get<std::string>() + '\n';
  }
  return texts;
}

std::string ExportedBytes(const fs::path& checkpoint_dir) {
  const TempFolder folder;
  SwarmctlJson({"train", "export", "--dir", checkpoint_dir, "--to", folder / "weights.safetensors"});
  return ReadFile(folder / "weights.safetensors");
}

std::string UndisturbedWeights(training::Config config) {
  const TempFolder folder;
  config.checkpoint.dir = folder / "checkpoints";
  StartWorkers(SharedCluster(), 1);
  const std::string id = UniqueName();
  StartTraining(SharedCluster(), id, config);
  EXPECT_EQ(AwaitStatus(SharedCluster(), id, "completed").recoveries, 0);
  return ExportedBytes(config.checkpoint.dir);
}

}  // namespace swarmflow::test
