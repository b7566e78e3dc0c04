#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

TEST(Devices, Bfloat16LearnsAsWellAndKeepsItsBitsThroughAKill) {
  TestCluster cluster;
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

TEST(Devices, AWorkerExitsOnlyIfItsDeviceHasFailedForGoodAndTheRunGoesOn) {
  TestCluster cluster;
  const TempFolder folder;
  const auto start = [&](const std::string& name) {
    return std::make_unique<Process>(
        ProcessOptions{.command = {ProgramPath("../tests/faulty_device_worker"), "--address",
                                   cluster.ServerAddress(), "--name", name},
                       .errors = cluster.LogOf(name),
                       .environment = {"SWARMFLOW_FAULT_DIR=" + cluster.Path().string()}});
  };
  const auto worker = start("w1");
  training::Config config = TinyConfig(folder.Path(), 1'000'000);
  config.model = {.type = "custom:faulty", .layers = 1, .width = 16, .heads = 2, .context = 8};
  config.checkpoint.every_steps = 40;
  StartTraining(cluster, "run", config);
  const auto await_checkpoint = [&] {
    WaitUntil([&, before = ProgressOf(cluster, "run").step] {
      return ProgressOf(cluster, "run").checkpoint_step > before;
    });
  };
  await_checkpoint();

  cluster.Arm("passing-error");
  WaitUntil([&] { return ProgressOf(cluster, "run").recoveries == 1; });
  await_checkpoint();
  EXPECT_TRUE(worker->Running());
  EXPECT_EQ(ProgressOf(cluster, "run").steps_recomputed, 0);

  cluster.Arm("dead-device");
  WaitUntil([&] { return !worker->Running(); });
  EXPECT_EQ(worker->Wait(), 1);
  EXPECT_THAT(ErrorIn(ReadFile(cluster.LogOf("w1"))),
              AllOf(HasSubstr("has failed"), HasSubstr("illegal memory access")));
  const auto replacement = start("w2");
  await_checkpoint();
  EXPECT_LE(ProgressOf(cluster, "run").steps_recomputed, 2 * config.checkpoint.every_steps);

  // It is then planned with less memory, which this model cannot do with.
  cluster.Arm("cublas-memory");
  WaitUntil([&] { return ProgressOf(cluster, "run").message.value_or("").contains("waiting for memory"); });
  EXPECT_TRUE(replacement->Running());
}

TEST(Devices, AWorkerWithNoRoomToCopyItsLayersSavesEveryStepAndKeepsTheBits) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 30);
  config.checkpoint.every_steps = 1;
  const nlohmann::json plan =
      SwarmctlJson({"train", "check", SaveConfig(folder.Path(), config), "--memory", "1GiB", "--cores", "1"})
          .at("plan");
  TestCluster cluster("10", {"--cores", "1", "--memory", plan.at("memory_bytes").dump()});
  StartWorkers(cluster, 1);
  StartTraining(cluster, "run", config);
  EXPECT_EQ(AwaitStatus(cluster, "run", "completed").recoveries, 0);
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(config));
}

TEST(Devices, TrainCheckCountsTheGpusThatAModelNeeds) {
  const auto check = [](const std::string& name, const char* size) {
    return SwarmctlJson({"train", "check", SourcePath("configs/" + name), "--data", SourcePath("README.md"),
                         "--set", "data.validation_fraction=0", "--device-memory", size});
  };
  const nlohmann::json small = check("gpt2-124m.json", "24GiB").at("plan");
  EXPECT_EQ(small.at("workers"), 1);
  EXPECT_EQ(small.at("recomputes"), false);
  const nlohmann::json large = check("llama-7b.json", "24GiB");
  // The weights, their moments and one gradient alone take five.
  EXPECT_THAT(large.at("plan").at("workers").get<int>(), AllOf(testing::Ge(5), testing::Le(12)));
  EXPECT_EQ(large.at("lora_plan").at("workers"), 1);
  EXPECT_EQ(check("llama-7b.json", "1.5 GB").at("plan"), nullptr);
  for (const char* size : {"24", "-1GiB", "much", "24GiBs"})
    EXPECT_EQ(Swarmctl({"train", "check", "--data", SourcePath("README.md"), "--device-memory", size}).status,
              2)
        << size;
}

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
