#include "activities/storage/safetensors.h"
#include "tests/training/open_run.h"

namespace swarmflow::test {
namespace {

using training::Progress;

class Steering : public OpenRun {
 protected:
  std::string Refusal(std::vector<std::string> arguments) const {
    const ProgramOutput result = Swarmctl(Addressed(std::move(arguments)));
    EXPECT_EQ(result.status, 1);
    return result.errors;
  }

  // Trains `config` to step `at`, and a second run from there with `settings`, and gives its weights.
  std::string InTwoRuns(std::int64_t at, std::vector<std::string> settings) {
    training::Config first = config;
    first.steps = at;
    first.checkpoint.dir = folder / "first";
    StartTraining(cluster, "first", first);
    AwaitStatus(cluster, "first", "completed");
    settings.insert(settings.begin(), {"start", "--from", folder / "first", "--id", "second"});
    Train(std::move(settings));
    AwaitStatus(cluster, "second", "completed");
    EXPECT_EQ(Train({"metrics", "second"}).front()["step"], at + 1);
    return ExportedBytes(folder / "second");
  }
};

TEST_F(Steering, AChangeIsRepeatedAtItsStepWhenTheRunRecomputes) {
  config.checkpoint.every_steps = 0;
  Begin(2);
  AwaitStep(20);
  const std::int64_t at =
      Train({"set", kRun, "Optimizer.LR=.001", "optimizer.clip=0.1", "wire.loss_scale=3"})["after_step"];
  AwaitStep(at + 20);
  Kill("w1");
  Await([&](const Progress& run) { return run.steps_recomputed >= at + 20; });
  WaitUntil([&] { return !Events("recovery").empty(); });
  Train({"pause", kRun});
  const std::int64_t steps = AwaitStatus(cluster, kRun, "paused").step + 30;
  Train({"set", kRun, std::format("steps={}", steps)});
  Train({"resume", kRun});
  const Progress end = AwaitStatus(cluster, kRun, "completed");
  EXPECT_EQ(end.step, steps);
  EXPECT_EQ(end.learning_rate, 0.001);
  EXPECT_THAT(Events("set"), HasSubstr(std::format("optimizer.lr is 0.001 after step {}", at)));
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) ==
              InTwoRuns(at, {"--set", "optimizer.lr=0.001", "--set", "optimizer.clip=0.1", "--set",
                             "wire.loss_scale=3", "--set", std::format("steps={}", steps)}));
}

TEST_F(Steering, ARollbackTakesAnotherCourseFromAnyStep) {
  config.checkpoint.keep = 0;
  Begin(2, 2);
  AwaitStep(100);
  Train({"pause", kRun});
  AwaitStatus(cluster, kRun, "paused");
  const std::int64_t recomputed = Now().steps_recomputed;
  EXPECT_THAT(Refusal({"rollback", kRun, "--to-step", "5"}),
              AllOf(HasSubstr("computes 5 steps again"), HasSubstr("--yes")));
  EXPECT_THAT(Train({"rollback", kRun, "--to-step", "85", "--yes"})["cost"].get<std::string>(),
              HasSubstr("from the checkpoint of step 80"));
  Await([](const Progress& run) {
    return run.status == "paused" && run.step == 85 && run.checkpoint_step == 85;
  });
  EXPECT_EQ(Now().steps_recomputed, recomputed + 5);
  EXPECT_THAT(Refusal({"rollback", kRun, "--undo"}), HasSubstr("no rollback is under way"));
  EXPECT_EQ(Train({"export", kRun, "--to", folder / "weights"})["step"], 85);
  EXPECT_EQ(Train({"set", kRun, "optimizer.lr=0.002", "steps=130", "placement.replicas=1"})["after_step"],
            85);
  Train({"resume", kRun});
  EXPECT_EQ(AwaitStatus(cluster, kRun, "completed").stages.front().workers.size(), 1);
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) ==
              InTwoRuns(85, {"--set", "optimizer.lr=0.002", "--set", "steps=130"}));
  EXPECT_EQ(Train({"list"}).size(), 3);
}

TEST_F(Steering, AStepThatIsNotFiniteAnywherePausesTheRunAndCanBeSkipped) {
  // One byte of the text has an embedding that overflows.
  config.steps = 1;
  WriteFile(folder / "init", UndisturbedWeights(config));
  std::string weights = ReadFile(folder / "init");
  const training::SafetensorsFile file(folder / "init");
  const std::array<float, 2> huge = {3e38F, 3e38F};
  const auto row =
      file.Bytes(file.Index().Entries().at("embed.token")).substr(sizeof(float) * '#' * config.model.width);
  std::memcpy(weights.data() + (row.data() - file.Bytes().data()), huge.data(), sizeof huge);
  WriteFile(config.model.init_weights = folder / "overflowing", weights);
  WriteFile(config.data.path, SampleText(9000) + '#' + SampleText(11'000));
  config.steps = 1'000'000;
  AddWorker();
  AddWorker();
  StartTraining(cluster, kRun, config);

  const Progress paused = AwaitStatus(cluster, kRun, "paused");
  EXPECT_THAT(paused.message.value(), AllOf(HasSubstr(std::format("not finite at step {}", paused.step + 1)),
                                            HasSubstr("twice"), HasSubstr("--skip-step")));
  EXPECT_EQ(Train({"resume", kRun, "--skip-step"})["after_step"], paused.step);
  AwaitStep(paused.step + 1);
  EXPECT_THAT(Events("worker"), Not(HasSubstr("quarantined")));
}

TEST_F(Steering, ARunGoesOnFromItsCheckpointsWhenTheDatabaseIsLost) {
  config.checkpoint = {.dir = folder / "checkpoints" / kRun, .every_steps = 0, .every_minutes = 0.005};
  {
    TestCluster lost;
    StartWorkers(lost, 2);
    StartTraining(lost, kRun, config);
    WaitUntil([&] { return ProgressOf(lost, kRun).checkpoint_step.has_value(); });
  }
  AddWorker();
  Train({"start", "--from", config.checkpoint.dir, "--id", kRun});
  AwaitWorking(cluster, kRun, 1);
  EXPECT_THAT(Refusal({"rollback", kRun, "--to-step", "0"}), HasSubstr("cannot go back to step 0"));
  EXPECT_THAT(Refusal({"start", "--from", config.checkpoint.dir, "--id", "wider", "--set", "model.width=32"}),
              HasSubstr("model.width is 16 there and 32 here"));
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

TEST_F(Steering, ARunThatHasNoWorkerYetCanBePausedAndStopped) {
  AddWorker({"--roles", "workflows"});
  StartTraining(cluster, kRun, config);
  Train({"checkpoint", kRun});
  Train({"pause", kRun});
  AwaitStatus(cluster, kRun, "paused");
  Train({"stop", kRun});
  AwaitStatus(cluster, kRun, "canceled");
}

TEST_F(Steering, AStopRightAfterARollbackLeavesOnlyTheNewCourse) {
  config.eval.every_steps = 80;
  Begin(1);
  AwaitStep(90);
  ASSERT_TRUE(Now().validation_loss);
  Train({"pause", kRun});
  AwaitStatus(cluster, kRun, "paused");
  client.Call(kRun, training::kRollBackAtAnyCost, 60);
  client.Cancel(kRun);
  EXPECT_FALSE(AwaitStatus(cluster, kRun, "canceled").validation_loss);
  EXPECT_EQ(Train({"export", kRun, "--to", folder / "weights"})["step"], 60);
}

TEST_F(Steering, WhatCannotBeDoneIsRefusedWithTheRemedy) {
  Begin(1);
  EXPECT_THAT(Refusal({"set", kRun, "model.width=32"}), HasSubstr("model.width is fixed for a run"));
  EXPECT_THAT(Refusal({"set", kRun, "optimizer.rl=1"}), HasSubstr("did you mean optimizer.lr?"));
  EXPECT_THAT(Refusal({"set", kRun, "optimizer.lr=-1"}), HasSubstr("0 or more"));
  EXPECT_THAT(Refusal({"set", kRun, "steps=1"}), HasSubstr("swarmctl train stop"));
  EXPECT_THAT(Refusal({"rollback", kRun, "--to-step", "999999"}), HasSubstr("cannot go back to step 999999"));
  EXPECT_THAT(Refusal({"resume", kRun, "--skip-step"}), HasSubstr("not paused"));
  EXPECT_THAT(
      Swarmctl({"--address", cluster.ServerAddress(), "workflow", "reset", kRun, "--to", "first"}).errors,
      HasSubstr("train rollback"));
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Reset(kRun, 2); }), HasSubstr("train rollback"));
  EXPECT_THAT(Now().settings, ::testing::IsEmpty());
}

}  // namespace
}  // namespace swarmflow::test
