#include "activities/storage/digest.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using Json = nlohmann::json;

TEST(Training, WeightsAreTheSameOnAnyNumberOfWorkers) {
  TestCluster cluster;
  std::map<training::WireFormat, std::set<std::string>> digests;
  for (const int workers : {1, 2, 3, 6}) {
    StartWorkers(cluster, workers);
    for (const auto format : {training::WireFormat::kFloat32, training::WireFormat::kUint8}) {
      const TempFolder folder;
      training::Config config = TinyConfig(folder.Path(), 30);
      config.wire = {format, format, format};
      const std::string id = UniqueName();
      StartTraining(cluster, id, config);
      const training::Progress end = AwaitStatus(cluster, id, "completed");
      EXPECT_EQ(end.stages.size(), workers);
      EXPECT_LT(end.validation_loss.value(), 3.5);  // From ln 256 = 5.5.
      EXPECT_EQ(training::Sha256::Of(ExportedBytes(config.checkpoint.dir)), end.weights_sha256);
      digests[format].insert(std::format("{} {}", end.weights_sha256.value(), *end.validation_loss));
    }
  }
  EXPECT_EQ(digests[training::WireFormat::kFloat32].size(), 1);
  EXPECT_EQ(digests[training::WireFormat::kUint8].size(), 1);
  EXPECT_NE(digests[training::WireFormat::kFloat32], digests[training::WireFormat::kUint8]);
}

TEST(Training, ARunWaitsForWorkersIsWatchedThroughARestartAndIsReadWithNoneAlive) {
  TestCluster cluster;
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 45);
  const std::string id = "a run/\x1b[31m";
  const auto train = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"--address", cluster.ServerAddress(), "train"});
    return SwarmctlJson(std::move(arguments));
  };
  const std::vector<std::string> start = {"start", SaveConfig(folder.Path(), config), "--id", id};
  EXPECT_THAT(train(start)["message"].get<std::string>(), HasSubstr("no worker polls task queue 'training'"));
  EXPECT_EQ(train(start)["steps"], 45);

  Process watch({.command = {ProgramPath("swarmctl"), "train", "watch", id, "--output", "json"},
                 .output = folder / "out",
                 .errors = folder / "err",
                 .environment = {"SWARMFLOW_ADDRESS=" + cluster.ServerAddress()}});
  WaitUntil([&] { return ReadFile(folder / "err").contains("no worker polls"); });
  cluster.Server().Stop(SIGKILL);
  WaitUntil([&] { return ReadFile(folder / "err").contains("the server does not answer"); });
  StartWorkers(cluster, 2);
  ASSERT_EQ(watch.WaitFor(1min), 0);
  EXPECT_THAT(ReadFile(folder / "err"),
              AllOf(HasSubstr("step 45/45  loss "), HasSubstr("tokens/s"), Not(HasSubstr("\r"))));

  cluster.Workers().clear();
  const Json end = train({"describe", id});
  EXPECT_EQ(end, Json::parse(ReadFile(folder / "out")));
  EXPECT_EQ(end["status"], "completed");
  EXPECT_EQ(end["checkpoint_step"], 45);
  EXPECT_EQ(end["steps_recomputed"], 0);
  EXPECT_LT(end["reconstruction_error"], 1e-3);
  EXPECT_EQ(train(start), end);
  EXPECT_EQ(train({"export", id, "--to", folder / "last"})["weights_sha256"], end["weights_sha256"]);
  EXPECT_NE(train({"export", id, "--to", folder / "earlier", "--step", "30"})["weights_sha256"],
            end["weights_sha256"]);
  EXPECT_THAT(MessageOf([&] { train({"export", id, "--to", folder / "no", "--step", "10"}); }),
              HasSubstr("it has steps 45, 40, 30"));
  const Json generated =
      train({"generate", id, "--prompt", "--the ", "--length", "40", "--temperature", "0"});
  EXPECT_EQ(generated["text"].get<std::string>().size(), 40);

  for (const std::vector<std::string>& command :
       {std::vector<std::string>{"list"}, {"describe", id}, {"show", id}}) {
    std::vector<std::string> arguments = {"--address", cluster.ServerAddress(), "workflow"};
    arguments.append_range(command);
    EXPECT_THAT(Swarmctl(arguments).output, AllOf(HasSubstr("Train"), Not(HasSubstr("\x1b"))));
    EXPECT_FALSE(SwarmctlJson(arguments).empty());
  }
  EXPECT_EQ(Swarmctl({"cluster", "health", "--address", cluster.ServerAddress()}).status, 0);
}

TEST(Training, AnExportCanBeARunsInitialWeights) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 3);
  const std::string trained = UndisturbedWeights(config);
  WriteFile(folder / "init.safetensors", trained);
  config.model.init_weights = folder / "init.safetensors";
  config.optimizer.lr = 0;
  EXPECT_TRUE(UndisturbedWeights(config) == trained);
  config.model.width = 32;
  EXPECT_THAT(Swarmctl({"train", "check", SaveConfig(folder.Path(), config)}).errors,
              HasSubstr("embed.token with shape [256, 16], and the model needs [256, 32]"));
}

TEST(Training, CheckPredictsTheCheckpointsSize) {
  const TempFolder folder;
  const training::Config config = TinyConfig(folder.Path(), 1);
  const Json sizes = SwarmctlJson({"train", "check", SaveConfig(folder.Path(), config)});
  EXPECT_EQ(sizes["layers"].size(), 6);
  const std::string weights = UndisturbedWeights(config);
  std::uint64_t header = 0;
  std::memcpy(&header, weights.data(), sizeof header);
  EXPECT_EQ(sizes["parameters"], (weights.size() - sizeof header - header) / sizeof(float));
  EXPECT_EQ(sizes["checkpoint_bytes"], 12 * sizes["parameters"].get<int>());
}

}  // namespace
}  // namespace swarmflow::test
