#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

class BadInput : public ::testing::Test {
 protected:
  // The program must say one line, and print no result.
  static void ExpectRefusal(const ProgramOutput& result, const std::string& words, int status = 1) {
    EXPECT_EQ(result.status, status) << words;
    EXPECT_THAT(result.errors, AllOf(::testing::StartsWith("error: "), HasSubstr(words)));
    EXPECT_EQ(std::ranges::count(result.errors, '\n'), 1) << result.errors;
    EXPECT_EQ(result.output, "");
  }

  ProgramOutput Local(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"train", "local", "--dir", folder / "run"});
    return Swarmctl(std::move(arguments));
  }

  TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 30);
};

TEST_F(BadInput, DataAndConfigurationAreRefusedBeforeAnythingStarts) {
  const auto with_data = [&](std::size_t bytes) {
    WriteFile(folder / "data", SampleText(bytes));
    return Local({"--data", folder / "data"});
  };
  ExpectRefusal(Local({}), "data.path is not set");
  ExpectRefusal(Local({"--data", folder / "missing"}), "missing: No such file");
  ExpectRefusal(Local({"--data", folder.Path()}), "would be read as part of it");
  ExpectRefusal(with_data(0), "is empty");
  ExpectRefusal(with_data(50), "too short: 45 of its 50 tokens are for training, and one sample takes 65");
  ExpectRefusal(with_data(200), "set data.validation_fraction higher or to 0");
  ExpectRefusal(Local({"--data", config.data.path, "--set", "model.vocab=100"}), "and model.vocab is 100");
  ExpectRefusal(Local({"--data", config.data.path, "--set", "stpes=5"}), "did you mean steps?");
  ExpectRefusal(Local({config.data.path}), "put --data before it");
  WriteFile(folder / "broken.json", "{\n\"steps\": }");
  ExpectRefusal(Local({folder / "broken.json"}), "broken.json: parse error at line 2");
  EXPECT_FALSE(fs::exists(folder / "run"));
}

TEST_F(BadInput, AHandwrittenRequestWithAWrongKeyFailsItsRun) {
  TestCluster& cluster = SharedCluster();
  StartWorkers(cluster, 1);
  SwarmctlJson({"--address", cluster.ServerAddress(), "workflow", "start", "--type", "Train", "--task-queue",
                "training", "--id", "typed", "--input", R"({"config": {"optimizer.rl": 1}})"});
  EXPECT_THAT(AwaitStatus(cluster, "typed", "failed").message.value(),
              HasSubstr("did you mean optimizer.lr?"));
}

TEST_F(BadInput, WrongUsageExitsWithTwo) {
  ExpectRefusal(Swarmctl({"train", "wach", "id"}), "did not expect 'wach'", 2);
  ExpectRefusal(Swarmctl({"train", "describe"}), "an ID, or --dir DIR", 2);
  ExpectRefusal(Local({"--workers", "0"}), "--workers", 2);
  ExpectRefusal(Local({"--set", "steps"}), "KEY=VALUE", 2);
  ExpectRefusal(Swarmctl({"cluster", "health", "--address", "nowhere"}), "HOST:PORT", 2);
}

TEST_F(BadInput, WhatCannotBeWrittenOrReachedIsNamed) {
  // Even root cannot make a directory inside a file.
  const std::string unwritable = config.data.path + "/inside";
  const std::string server = ProgramPath("swarmflow-server");
  const std::string taken = SharedCluster().ServerAddress();
  ExpectRefusal(Swarmctl({"train", "local", "--data", config.data.path, "--dir", unwritable}),
                "choose another --dir");
  ExpectRefusal(Local({"--data", config.data.path, "--set", "checkpoint.dir=" + unwritable}),
                "choose another checkpoint.dir");
  ExpectRefusal(RunProgram({server, "dev", "--data-dir", unwritable, "--listen", "127.0.0.1:0"}),
                "cannot create the directory");
  ExpectRefusal(RunProgram({server, "dev", "--data-dir", folder / "db", "--listen", taken}),
                "the port is in use");
  ExpectRefusal(
      RunProgram({server, "dev", "--data-dir", SharedCluster().ServerFolder(), "--listen", "127.0.0.1:0"}),
      "another server is using");
  ExpectRefusal(RunProgram({ProgramPath("swarmflow-worker"), "--address", taken, "--listen", taken}),
                "the port is in use");
  ExpectRefusal(RunProgram({ProgramPath("swarmflow-worker"), "--address", taken, "--device", "cuda:0"}),
                "devices found are: cpu");
  ExpectRefusal(Swarmctl({"cluster", "health", "--address", "127.0.0.1:1"}),
                "no server is ready at 127.0.0.1:1 (connection refused)");
  for (const char* url : {"postgresql://me:secret@127.0.0.1:1/db", "postgresql://me:secret@[bad"}) {
    const ProgramOutput result = RunProgram({server, "start", "--db", url, "--listen", "127.0.0.1:0"});
    ExpectRefusal(result, "cannot use the database");
    EXPECT_THAT(result.errors, Not(HasSubstr("secret")));
  }
}

TEST_F(BadInput, AnotherRunsCheckpointsAreRefusedAndKept) {
  TestCluster& cluster = SharedCluster();
  StartWorkers(cluster, 1);
  StartTraining(cluster, "owner", config);
  AwaitStatus(cluster, "owner", "completed");
  const std::string before = ExportedBytes(config.checkpoint.dir);

  config.seed = 2;
  ExpectRefusal(Swarmctl({"--address", cluster.ServerAddress(), "train", "start",
                          SaveConfig(folder.Path(), config), "--id", "other"}),
                "seed is 1 there and 2 here");
  StartTraining(cluster, "other", config);  // This leaves the check to the worker.
  EXPECT_THAT(AwaitStatus(cluster, "other", "failed").message.value(),
              HasSubstr("holds the checkpoints of another run ('owner'"));
  EXPECT_EQ(Swarmctl({"--address", cluster.ServerAddress(), "train", "watch", "other"}).status, 1);
  EXPECT_EQ(
      Swarmctl({"--address", cluster.ServerAddress(), "train", "export", "other", "--to", folder / "no"})
          .status,
      1);
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == before);
}

TEST_F(BadInput, ALiveRunsFolderIsRefusedBeforeItHasACheckpoint) {
  TestCluster cluster;
  StartWorkers(cluster, 1);
  StartWorkers(SharedCluster(), 1);
  config.steps = 1'000'000;
  config.checkpoint.every_steps = 0;
  cluster.Arm("update-3");
  StartTraining(cluster, "owner", config);
  const Process& holder = *cluster.Workers().at(cluster.AwaitStoppedWorker());
  // A run that is let in would not end by itself, so this waits only for its first step.
  const auto refusal = [&](TestCluster& where, const std::string& id) {
    StartTraining(where, id, config);
    training::Progress progress;
    WaitUntil([&] { return training::HasEnded(progress = ProgressOf(where, id)) || progress.step > 0; });
    EXPECT_EQ(progress.status, "failed") << id << " is at step " << progress.step;
    if (!training::HasEnded(progress)) where.MakeClient().Terminate(id);
    return progress.message.value_or("");
  };
  // Another cluster cannot know whether the owner lives.
  EXPECT_THAT(refusal(SharedCluster(), "elsewhere"), HasSubstr("of another cluster"));
  holder.Signal(SIGCONT);
  ASSERT_THAT(refusal(cluster, "other"), HasSubstr("run 'owner' is using"));

  const Client client = cluster.MakeClient();
  client.Terminate("owner");
  config.steps = 2;
  StartTraining(cluster, "heir", config);
  AwaitStatus(cluster, "heir", "completed");
}

TEST_F(BadInput, DataThatChangesUnderARunPausesItUntilItIsPutBack) {
  TestCluster cluster;
  StartWorkers(cluster, 2);
  cluster.Arm("update-15");
  StartTraining(cluster, "run", config);
  const std::string stopped = cluster.AwaitStoppedWorker();
  fs::resize_file(config.data.path, 100);
  cluster.Workers().at(stopped)->Signal(SIGCONT);
  EXPECT_THAT(AwaitStatus(cluster, "run", "paused").message.value(),
              HasSubstr("has changed since the run began"));

  WriteFile(config.data.path, SampleText());
  SwarmctlJson({"--address", cluster.ServerAddress(), "train", "resume", "run"});
  EXPECT_EQ(AwaitStatus(cluster, "run", "completed").steps_recomputed, 0);
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(config));
}

TEST_F(BadInput, AGradientThatOverflowsIsNeverApplied) {
  config.wire = {.gradients = training::WireFormat::kFloat16, .loss_scale = 1e12};
  const ProgramOutput result = Local({SaveConfig(folder.Path(), config), "--output", "json"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("the gradient of layers.3 is not finite at step 1"));
  EXPECT_EQ(nlohmann::json::parse(result.output)["step"], 0);
}

TEST_F(BadInput, AWorkerKeepsToItsRoots) {
  MakeDirectories(folder / "allowed");
  TestCluster cluster("10", {"--allow-root", folder / "allowed"});
  StartWorkers(cluster, 1);
  StartTraining(cluster, "run", config);
  EXPECT_THAT(AwaitStatus(cluster, "run", "failed").message.value(), HasSubstr("--allow-root"));
  EXPECT_FALSE(fs::exists(config.checkpoint.dir));
}

}  // namespace
}  // namespace swarmflow::test
