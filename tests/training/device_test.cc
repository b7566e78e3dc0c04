#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

class OnDevice : public ::testing::TestWithParam<std::string> {};

TEST_P(OnDevice, Bfloat16LearnsAsWellAndKeepsItsBitsThroughAKill) {
  const ProgramOutput probe = RunProgram(
      {ProgramPath("swarmflow-worker"), "--device", GetParam(), "--listen", SharedCluster().ServerAddress()});
  if (probe.errors.contains("there is no device")) GTEST_SKIP() << probe.errors;
  TestCluster cluster("10", {"--device", GetParam()});
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 120);
  // At a constant rate the loss jumps by more than the precisions differ.
  config.optimizer = {.lr = 0.004, .warmup_steps = 10, .schedule = training::Schedule::kCosine};
  const auto start = [&](const std::string& id, training::Precision precision) {
    config.precision = precision;
    config.checkpoint.dir = folder / id;
    StartTraining(cluster, id, config);
  };
  StartWorkers(cluster, 1);
  start("wide", training::Precision::kFloat32);
  start("narrow", training::Precision::kBfloat16);
  const training::Progress wide = AwaitStatus(cluster, "wide", "completed");
  const training::Progress narrow = AwaitStatus(cluster, "narrow", "completed");
  EXPECT_NEAR(narrow.validation_loss.value(), wide.validation_loss.value(), 0.05);
  EXPECT_NE(narrow.weights_sha256, wide.weights_sha256);

  StartWorkers(cluster, 3);
  cluster.Arm("backward-35");
  start("killed", training::Precision::kBfloat16);
  cluster.Workers().erase(cluster.AwaitStoppedWorker());
  const training::Progress killed = AwaitStatus(cluster, "killed", "completed");
  EXPECT_GT(killed.steps_recomputed, 0);
  EXPECT_EQ(killed.weights_sha256, narrow.weights_sha256);
}

INSTANTIATE_TEST_SUITE_P(Devices, OnDevice, ::testing::Values("cpu", "cuda:0"),
                         [](const auto& device) { return device.param == "cpu" ? "Cpu" : "Gpu"; });

TEST(Devices, EachOfAWorkersHoldsAStageAndAllHandOverTogether) {
  TestCluster cluster("10", {"--device", "cpu,CPU"});
  const TempFolder folder;
  cluster.StartWorker("w");
  WaitUntil([&] { return cluster.MakeClient().Workers().size() == 2; });
  StartTraining(cluster, "run", TinyConfig(folder.Path(), 1'000'000));
  WaitUntil([&] { return ProgressOf(cluster, "run").step > 0; });
  EXPECT_THAT(WorkersIn(ProgressOf(cluster, "run")), ElementsAre("w/0", "w/1"));
  cluster.StopWorkers(10s);
  EXPECT_EQ(ProgressOf(cluster, "run").checkpoint_step, ProgressOf(cluster, "run").step);
}

}  // namespace
}  // namespace swarmflow::test
