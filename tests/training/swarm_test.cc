// Workers come, go and fail, and the run ends in the weights of one undisturbed worker.

#include <random>

#include "tests/training/open_run.h"

namespace swarmflow::test {
namespace {

using training::Progress;

class Membership : public OpenRun, public ::testing::WithParamInterface<int> {};

TEST_P(Membership, ARunGoesFromOneToFourToTwoToFiveWorkersWithoutLosingAStep) {
  const auto expect_replicas = [&](std::size_t workers) {
    for (const Progress::Stage& stage : AwaitWorking(cluster, kRun, workers).stages)
      EXPECT_EQ(stage.workers.size(), std::min<std::size_t>(GetParam(), workers));
  };
  Begin(1, GetParam());
  for (int i = 0; i < 3; ++i) AddWorker();
  expect_replicas(4);
  cluster.Workers().at("w1")->Signal(SIGTERM);
  SwarmctlJson({"--address", cluster.ServerAddress(), "worker", "drain", "w3"});
  for (const char* name : {"w1", "w3"}) EXPECT_EQ(cluster.Workers().at(name)->Wait(), 0);
  expect_replicas(2);
  for (int i = 0; i < 3; ++i) AddWorker();
  expect_replicas(5);
  const Progress end = StopAndExpectSameWeights();
  EXPECT_EQ(end.steps_recomputed, 0);
  EXPECT_EQ(end.recoveries, 0);
}

INSTANTIATE_TEST_SUITE_P(Replicas, Membership, ::testing::Values(1, 2, 3),
                         ::testing::PrintToStringParamName());

class Swarm : public OpenRun {
 protected:
  // Kills the worker that next comes to the fault point.
  void KillAt(const std::string& point) {
    cluster.Arm(point);
    Kill(cluster.AwaitStoppedWorker());
    EXPECT_FALSE(cluster.Armed(point));
  }
};

TEST_F(Swarm, TwentyKillsRecomputeNothingAndLosingBothHoldersFallsBackToTheCheckpoint) {
  config.checkpoint.every_steps = 0;
  Begin(4, 2);
  Train({"checkpoint", kRun});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int kill = 0; kill < 20; ++kill) {
    Kill(std::string(std::next(cluster.Workers().begin(), static_cast<int>(random() % 4))->first));
    AddWorker();
    AwaitWorking(cluster, kRun, 4);
  }
  EXPECT_EQ(Now().steps_recomputed, 0);
  EXPECT_EQ(Now().recoveries, 20);

  const std::int64_t asked_at = Now().step;
  Train({"checkpoint", kRun});
  const std::int64_t saved =
      Await([&](const Progress& run) { return run.checkpoint_step >= asked_at; }).checkpoint_step.value();
  const std::vector<std::string> holders = AwaitStep(saved + 10).stages.back().workers;
  for (const std::string& name : holders) cluster.Workers().at(name)->Signal(SIGSTOP);
  for (const std::string& name : holders) Kill(name);
  Await([](const Progress& run) { return run.steps_recomputed >= 10; });
  const Progress end = StopAndExpectSameWeights();

  nlohmann::json last;
  for (const nlohmann::json& event : Train({"events", kRun}))
    last = event["event"] == "recovery" ? event : last;
  EXPECT_THAT(last.value("text", ""),
              HasSubstr(std::format("was lost, so the run went back to step {}", saved)));
  EXPECT_EQ(end.steps_recomputed, last["at_step"].get<std::int64_t>() - saved);
  EXPECT_GT(last["loading_ms"], 0);
  EXPECT_GT(last["recomputing_ms"], 0);
  EXPECT_EQ(std::ranges::count(Events("recovery"), '\n'), 21);
}

TEST_F(Swarm, AFrozenWorkerIsReplacedAndJoinsAgainOnWaking) {
  Begin(4, 2);
  cluster.Arm("backward");
  const std::string frozen = cluster.AwaitStoppedWorker();
  AddWorker();
  Await([&](const Progress& run) { return WorkersIn(run).size() == 4 && !WorkersIn(run).contains(frozen); });
  cluster.Workers().at(frozen)->Signal(SIGCONT);
  AwaitWorking(cluster, kRun, 5);
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

TEST_F(Swarm, AJoinerThatIsKilledWhileItLoadsCostsNothing) {
  Begin(1);
  cluster.Arm("follow");
  const std::string joiner = AddWorker();
  ASSERT_EQ(cluster.AwaitStoppedWorker(), joiner);
  AwaitStep(Now().step + 10);  // Training goes on beside the copying.
  Kill(joiner);
  WaitUntil([&] { return Events("worker").contains(joiner + " was lost, while it copied layers"); });
  const Progress end = StopAndExpectSameWeights();
  EXPECT_EQ(end.recoveries, 0);
  EXPECT_EQ(end.stages.size(), 1);
}

TEST_F(Swarm, KillsInTheGradientExchangeAndInTheUpdateRecomputeNothing) {
  Begin(4, 2);
  for (const char* point : {"exchange", "update", "save"}) {
    KillAt(point);
    AddWorker();
    AwaitWorking(cluster, kRun, 4);
  }
  const Progress end = StopAndExpectSameWeights();
  EXPECT_EQ(end.recoveries, 3);
  EXPECT_EQ(end.steps_recomputed, 0);
}

TEST_F(Swarm, ThePipelineThatALossLeavesWholeKeepsItsLanes) {
  config.model = {.type = "gpt2", .layers = 4, .width = 16, .heads = 2, .context = 12};
  config.batch.microbatches = 12;
  Begin(4, 2);
  cluster.Arm("backward");
  const std::string stopped = cluster.AwaitStoppedWorker();
  // By the end of its lease, the other pipeline has done its four lanes.
  Await([](const Progress& run) { return run.recoveries > 0; });
  Kill(stopped);
  const Progress end = StopAndExpectSameWeights();
  EXPECT_EQ(end.steps_recomputed, 0);
  int kept = 0;
  for (const nlohmann::json& event : Train({"events", kRun})) kept += event.value("lanes_kept", 0);
  EXPECT_EQ(kept, 4);
}

TEST_F(Swarm, TwelveReplicasGiveTheWeightsOfOneWorker) {
  config.model = {.type = "gpt2", .layers = 1, .width = 16, .heads = 2, .context = 12};
  config.batch = {.microbatches = 13, .microbatch_size = 1, .lanes = 12};
  Begin(12, 12);
  EXPECT_EQ(StopAndExpectSameWeights().stages.at(0).workers.size(), 12);
}

TEST_F(Swarm, AHungThreadIsNamedAndItsLayersMove) {
  config.placement.stall_seconds = 5;
  Begin(3);
  cluster.Arm("hang");
  const std::string waiting = Await([](const Progress& run) {
                                return run.message.value_or("").starts_with("waiting: worker");
                              }).message.value();
  EXPECT_THAT(waiting,
              ::testing::ContainsRegex(
                  R"(worker w[123] \(.*\) has been computing the backward pass of step [0-9]+, microbatch)"));
  const Progress moved = AwaitWorking(cluster, kRun, 2);
  EXPECT_THAT(waiting, HasSubstr("worker " + moved.excluded.at(0).worker));
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

TEST_F(Swarm, WorkersThatAllLeaveSaveACheckpointForThoseThatCome) {
  config.checkpoint.every_steps = 0;
  Begin(3);
  for (const auto& [name, worker] : cluster.Workers()) worker->Signal(SIGTERM);
  for (const auto& [name, worker] : cluster.Workers()) {
    EXPECT_EQ(worker->Wait(), 0);
    EXPECT_THAT(ReadFile(cluster.LogOf(name)), Not(HasSubstr("leaving before")));
  }
  EXPECT_EQ(Now().checkpoint_step, Now().step);
  AddWorker();
  AddWorker();
  AwaitWorking(cluster, kRun, 2);
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

TEST_F(Swarm, AWorkerWhoseGradientAloneIsNotFiniteIsSetAside) {
  Begin(3);
  const std::string last = Now().stages.back().workers.front();
  cluster.Arm("poison");
  WaitUntil([&] { return Events("worker").contains(last + " is quarantined"); });
  const Progress end = StopAndExpectSameWeights();
  EXPECT_FALSE(WorkersIn(end).contains(last));
  EXPECT_THAT(Events("failure"), HasSubstr("the gradient of head is not finite"));
  EXPECT_EQ(end.steps_recomputed, 0);
}

TEST_F(Swarm, AFlippedBitIsOutvotedByTwoReplicasAndWithOneLeadsBackToTheCheckpoint) {
  config.checkpoint.every_steps = 0;
  Begin(3, 3);
  cluster.Arm("flip");
  EXPECT_THAT(AwaitWorking(cluster, kRun, 2).excluded.at(0).reason, HasSubstr("the others agree"));
  EXPECT_EQ(Now().steps_recomputed, 0);
  Train({"pause", kRun});
  const std::int64_t saved = AwaitStatus(cluster, kRun, "paused").step;
  Train({"resume", kRun});
  AwaitStep(saved + 3);
  cluster.Arm("flip");
  Await([](const Progress& run) { return run.steps_recomputed > 0; });
  EXPECT_THAT(StopAndExpectSameWeights().last_recovery.value(),
              HasSubstr(std::format("went back to step {}", saved)));
}

TEST_F(Swarm, AModelThatDoesNotFitWaitsAndSaysWhy) {
  int kib = 400;
  const auto workers_needed = [&] {
    return SwarmctlJson({"train", "check", SaveConfig(folder.Path(), config), "--cores", "1", "--memory",
                         std::format("{}KiB", kib)})
        .at("plan")
        .at("workers")
        .get<int>();
  };
  while (workers_needed() == 1) kib -= kib / 10;
  ASSERT_EQ(workers_needed(), 2);
  const std::vector<std::string> flags = {"--memory", std::format("{}KiB", kib), "--cores", "1"};
  AddWorker(flags);
  StartTraining(cluster, kRun, config);
  const Progress waiting =
      Await([](const Progress& run) { return run.message.value_or("").contains("memory"); });
  EXPECT_THAT(waiting.message.value(), ::testing::ContainsRegex(std::format(
                                           "the model needs at least [0-9.]+ KiB.*w1 {}.0 KiB", kib)));
  AddWorker(flags);
  AwaitWorking(cluster, kRun, 2);

  // A second run must wait for the first one's memory.
  training::Config other = config;
  other.checkpoint.dir = folder / "other";
  other.steps = 5;
  StartTraining(cluster, "other", other);
  WaitUntil([&] { return ProgressOf(cluster, "other").message.value_or("").contains("waiting for memory"); });
  StopAndExpectSameWeights();
  AwaitStatus(cluster, "other", "completed");
}

TEST_F(Swarm, TwoRunsShareWorkersOfSeveralCores) {
  config.batch.microbatches = 19;
  AddWorker({"--cores", "4"});
  AddWorker({"--cores", "3"});
  training::Config other = config;
  other.checkpoint.dir = folder / "other";
  other.seed = 2;
  other.steps = 60;
  StartTraining(cluster, kRun, config);
  AwaitWorking(cluster, kRun, 2);
  StartTraining(cluster, "other", other);
  EXPECT_EQ(AwaitStatus(cluster, "other", "completed").stages.size(), 2);
  StopAndExpectSameWeights();
  EXPECT_TRUE(ExportedBytes(other.checkpoint.dir) == UndisturbedWeights(other));
}

TEST_F(Swarm, AJoinerIsToldIfItCannotSeeTheStoreOrCannotBeReached) {
  Begin(1);
  MakeDirectories(folder / "elsewhere");
  const std::string blind = AddWorker({"--allow-root", folder / "elsewhere"});
  // Something answers there, and is not that worker.
  const std::string hidden = AddWorker({"--advertise", cluster.ServerAddress()});
  WaitUntil(
      [&] { return ReadFile(cluster.LogOf(blind)).contains("this worker cannot take part in run run"); });
  WaitUntil([&] { return ReadFile(cluster.LogOf(hidden)).contains("check its --listen and --advertise"); });
  Await([](const Progress& run) { return run.excluded.size() == 2; });
  const Progress end = StopAndExpectSameWeights();
  EXPECT_THAT(WorkersIn(end), ElementsAre("w1"));
  EXPECT_EQ(end.steps_recomputed, 0);
}

TEST_F(Swarm, ADrainLastsAsLongAsItsWorkerIsGiven) {
  config.checkpoint.every_steps = 0;
  AddWorker({"--roles", "workflows"});
  const std::string holder = AddWorker({"--roles", "stages", "--drain-timeout", "2m"});
  StartTraining(cluster, kRun, config);
  AwaitStep(10);
  // With no worker for the workflow, nobody answers the holder.
  Kill("w1");
  cluster.Workers().at(holder)->Signal(SIGTERM);
  EXPECT_FALSE(cluster.Workers().at(holder)->WaitFor(11s));
  AddWorker();
  EXPECT_EQ(cluster.Workers().at(holder)->Wait(), 0);
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

TEST_F(Swarm, AFullDiskPausesTheRunUntilThereIsRoom) {
  const std::optional<SmallDisk> disk = SmallDisk::Mount(folder / "disk", "4m");
  if (!disk) GTEST_SKIP() << "making a mount namespace takes root";
  config.checkpoint.dir = folder / "disk/checkpoints";
  Begin(2);
  Train({"pause", kRun});
  const std::int64_t saved = AwaitStatus(cluster, kRun, "paused").checkpoint_step.value();
  disk->Fill();
  Train({"resume", kRun});

  const Progress paused = Await([](const Progress& run) { return run.retrying; });
  EXPECT_EQ(paused.status, "paused");
  EXPECT_THAT(paused.message.value(), HasSubstr("No space left on device"));
  EXPECT_EQ(Train({"export", kRun, "--to", folder / "weights"})["step"], saved);
  disk->MakeRoom();
  Await([](const Progress& run) { return run.status == "running"; });
  EXPECT_EQ(StopAndExpectSameWeights().steps_recomputed, 0);
}

}  // namespace
}  // namespace swarmflow::test
