// SWARMFLOW_SIMULATION_SEEDS=N runs seeds 1 to N, and SWARMFLOW_SIMULATION_SEED=S tells the story of one.
#include <absl/strings/str_join.h>

#include "tests/trainer_simulation/scenario.h"

#include "activities/formats/step_log.h"
#include "common/log.h"
#include "swarmflow/training/workflow.h"
#include "tests/support/training_support.h"
#include "tests/trainer_simulation/fake_worker.h"
#include "tests/trainer_simulation/fixture.h"
#include "training_sdk/runs.h"
#include "workflows/placement/stage_memory.h"

namespace swarmflow::trainer_simulation {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using training::Progress;

TEST_F(TrainerSimulation, PromisesHoldUnderEveryFault) {
  const test::Seeds seeds = test::SimulationSeeds();
  std::map<std::string, int> totals;
  for (const std::uint64_t seed : seeds) {
    const Outcome outcome = Simulate(seed);
    if (seeds.size() == 1) std::cout << outcome.story;
    EXPECT_TRUE(outcome.violations.empty())
        << "SWARMFLOW_SIMULATION_SEED=" << seed << ": " << absl::StrJoin(outcome.violations, "; ");
    for (const auto& [name, times] : outcome.incidents) totals[name] += times;
  }
  if (seeds.size() >= test::kDefaultSeedCount) EXPECT_EQ(totals.size(), 18) << nlohmann::json(totals);
}

// Under this seed two kill loops run at once, and their workers take a new name each time.
TEST_F(TrainerSimulation, SteadyWorkersArePreferredWhenAllAreOnProbation) {
  EXPECT_THAT(Simulate(1551).violations, ::testing::IsEmpty());
}

// Under this seed a site is cut off between the last checkpoint and the run's end.
TEST_F(TrainerSimulation, AnotherSiteCleansUpWhenOneIsLostAtTheEnd) {
  EXPECT_THAT(Simulate(3923).violations, ::testing::IsEmpty());
}

TEST_F(TrainerSimulation, SeedDecidesTheWholeStory) {
  for (std::uint64_t seed = 1; seed <= 5; ++seed) EXPECT_EQ(Simulate(seed).story, Simulate(seed).story);
}

TEST_F(TrainerSimulation, OneWorkersWrongViewOfTheStoreCostsNoCheckpoint) {
  for (const View view : {View::kEmpty, View::kFlippedBits}) {
    World& world = Begin({{.name = "w1"}});
    AwaitStep(45);
    Pause();
    world.Living().front()->Kill();
    world.Start({.name = "a", .view = view});
    Resume();
    const Progress waiting = Await([](const Progress& run) { return run.retrying; });
    EXPECT_THAT(waiting.message.value(), AllOf(HasSubstr("no worker can read"), HasSubstr("train rollback")));
    world.Start({.name = "w2"});
    EXPECT_EQ(AwaitStep(100).excluded.at(0).worker, "a");
    EXPECT_EQ(ExpectPromisesKept(), 0);
  }
}

TEST_F(TrainerSimulation, AStoreThatIsSlowToFailIsReportedEvenWhenTheRunContinuesAsNewMeanwhile) {
  config = SimulatedConfig(100'000);
  config.batch.microbatches = 64;  // A history is then shorter than the time between checkpoints.
  config.checkpoint.every_steps = 30;
  World& world = Begin({{.name = "w1"}, {.name = "w2"}});
  Await([](const Progress& run) { return run.checkpoint_step == 30; });
  world.store.time_to_refuse = 1min;
  world.store.full = true;
  const auto waits = [](const Progress& run) { return run.message.value_or("").contains("the store"); };
  EXPECT_TRUE(world.RunUntil(waits, 30s));
  EXPECT_TRUE(world.RunUntil([](const Progress& run) { return run.retrying; }, 90s));
  world.store.full = false;
  EXPECT_EQ(AwaitStep(150).steps_recomputed, 0);
}

TEST_F(TrainerSimulation, WithNoRoomForACopyAnUpdateWaitsForItsCheckpoint) {
  saves_in_place = true;
  const World& world = Begin({{.name = "w1"}, {.name = "w2"}});
  EXPECT_EQ(ExpectPromisesKept(), 0);
  EXPECT_EQ(world.store.spoiled_snapshots, 0);
  EXPECT_EQ(world.Progress().recoveries, 0);
}

TEST_F(TrainerSimulation, AWorkerThatLeavesDoesNotWaitForACheckpointThatHoldsTheRunUp) {
  saves_in_place = true;
  World& world = Begin({{.name = "w1"}, {.name = "w2"}});
  Await([](const Progress& run) { return run.checkpoint_step.has_value(); });
  world.saves_always = false;
  world.store.time_to_save = 1min;
  const Progress held =
      Await([](const Progress& run) { return run.message.value_or("").contains("the store"); });
  world.Living().front()->Drain();
  EXPECT_EQ(AwaitStep(held.step + 2).steps_recomputed, 0);
  world.store.time_to_save = 400ms;
  EXPECT_EQ(ExpectPromisesKept(), 0);
}

TEST_F(TrainerSimulation, FullWorkersNeverHoldMoreLayersThanFitWhileTheLayersMove) {
  config.model.layers = 10;
  config.model.width = 512;
  config.batch = {.microbatches = 1, .microbatch_size = 1};
  const training::Manifest model = test::PlainManifest(config);
  const std::uint64_t bytes =
      training::StageMemory(config, model, training::Hardware::kCpu).Needed(1, 5, 1, 1);
  World& world = Begin({{.name = "w1", .memory_bytes = bytes},
                        {.name = "w2", .memory_bytes = bytes},
                        {.name = "w3", .memory_bytes = bytes}});
  AwaitStep(15);
  // The newcomer comes last in the pipeline, so the other two must each take their neighbour's layers.
  world.Start({.name = "w4", .memory_bytes = bytes});
  world.Living().front()->Drain();
  EXPECT_EQ(ExpectPromisesKept(), 0);
  for (const auto& worker : world.Living())
    EXPECT_LE(worker->MostLayersHeld(), 1 + (bytes / training::HeldBytes(model.layers[1])));
}

TEST_F(TrainerSimulation, AWorkerOfAnotherKindKeepsItsReasonWhileTheRunIsExact) {
  config = SimulatedConfig(100'000);
  World& world = Begin({{.name = "w1"}});
  AwaitStep(5);
  world.Start({.name = "w2", .arithmetic = "gpu"});
  const auto says_why = [](const Progress& run) {
    return !run.excluded.empty() && run.excluded.front().reason.contains("placement.arithmetic=any");
  };
  Await(says_why);
  Pause();
  for (const std::string value : {"exact", "any", "exact"}) {
    world.client.Call(kRun, training::kSet, {{"placement.arithmetic", value}});
    EXPECT_EQ(says_why(world.Progress()), value == "exact");
  }
}

TEST_F(TrainerSimulation, WithEveryCheckpointDamagedItWaitsForAnOperator) {
  World& world = Begin({{.name = "w1"}});
  AwaitStep(45);
  const std::int64_t step = Pause().step;
  const std::set<std::int64_t> stored = StoredSteps();
  for (StoredCheckpoint& folder : world.store.folders | std::views::values) folder.damaged = true;
  world.Living().front()->Kill();
  world.Start({.name = "w2"});
  Resume();
  EXPECT_FALSE(world.RunUntil([](const Progress& run) { return run.steps_recomputed > 0; }, 10min));
  EXPECT_EQ(world.Progress().step, step);
  EXPECT_EQ(StoredSteps(), stored);
  world.AnnounceRollBack(0);
  world.client.Call(kRun, training::kRollBackAtAnyCost, 0);
  ExpectPromisesKept();
}

TEST_F(TrainerSimulation, ADearRollbackStatesItsCostAndCanBeUndoneUntilItIsSaved) {
  config = SimulatedConfig(1600);
  config.checkpoint = {.dir = "/checkpoints", .keep = 3};
  config.eval.every_steps = 100;
  World& world = Begin({{.name = "w1"}});
  AwaitStep(1505);
  const std::int64_t step = Pause().step;
  const std::set<std::int64_t> stored = StoredSteps();
  EXPECT_THAT(test::MessageOf<UpdateError>([&] { world.client.Call(kRun, training::kRollBack, 1309); }),
              AllOf(HasSubstr("1,309 steps again"), HasSubstr("--yes")));

  world.AnnounceRollBack(1309);
  world.client.Call(kRun, training::kRollBackAtAnyCost, 1309);
  Await([](const Progress& run) { return run.step > 300 && run.step < 1309; });
  EXPECT_TRUE(std::ranges::includes(StoredSteps(), stored));
  EXPECT_EQ(world.client.Call(kRun, training::kUndoRollBack), step);
  world.checker.OnUndo();
  const Progress back = Await([](const Progress& run) { return !run.rolling_back_to; });
  EXPECT_EQ(back.step, step);
  Resume();
  EXPECT_EQ(ExpectPromisesKept(), back.steps_recomputed);
}

TEST_F(TrainerSimulation, ARollbackKeepsTheCheckpointThatItsCostWasCountedFrom) {
  config.checkpoint = {.dir = "/checkpoints", .keep = 3};
  World& world = Begin({{.name = "w1"}});
  AwaitStep(170);
  world.AnnounceRollBack(60);
  world.client.Call(kRun, training::kRollBack, 60);
  EXPECT_EQ(ExpectPromisesKept(), 10);
}

TEST_F(TrainerSimulation, OlderCheckpointsMakeARollbackCheapAndTheValidationsStay) {
  config = SimulatedConfig(1600);
  config.checkpoint = {.dir = "/checkpoints", .keep_best = true};
  config.eval.every_steps = 100;
  World& world = Begin({{.name = "w1"}});
  AwaitStep(1505);
  Pause();
  world.AnnounceRollBack(1309);
  world.client.Call(kRun, training::kRollBackAtAnyCost, 1309);
  const Progress back =
      Await([](const Progress& run) { return run.checkpoint_step == 1309 && run.status == "paused"; });
  world.environment.Skip(1s);
  EXPECT_LT(back.steps_recomputed, 200);
  EXPECT_EQ(*StoredSteps().rbegin(), 1309);
  std::vector<training::LoggedStep> lines;
  for (const std::string& part : world.store.log | std::views::values) training::AddLoggedSteps(lines, part);
  EXPECT_EQ(lines.size(), 1309 + 13);
  std::erase_if(lines, [](const training::LoggedStep& line) { return !line.validation_loss; });
  EXPECT_EQ(back.best_step, std::ranges::min(lines, {}, &training::LoggedStep::validation_loss).step);
  Resume();
  ExpectPromisesKept();
}

TEST_F(TrainerSimulation, AWorkerThatIsAlwaysKilledIsDoneWithout) {
  config = SimulatedConfig(1000);
  config.checkpoint.every_steps = 200;
  for (const Machine& machine : std::vector<Machine>{{.name = "small", .most_layers = 1},
                                                     {.most_layers = 1},
                                                     {.name = "brief", .life = 5s},
                                                     {.life = 5s}}) {
    World& world = Begin({{.name = "w1"}, machine});
    const Progress run = Await([](const Progress& progress) { return !progress.excluded.empty(); });
    EXPECT_THAT(run.excluded.at(0).reason, HasSubstr("soon after"));
    EXPECT_LT(ExpectPromisesKept(), 100);
    EXPECT_LE(world.Progress().recoveries, 6);
  }
}

TEST_F(TrainerSimulation, AWorkerThatJoinsInMidStepTakesPartInTheNext) {
  const training::Config slow = SimulatedConfig(10);
  World world(slow, 1, /*time_of_step=*/5s);
  world.Start({.name = "w1"});
  world.Begin();
  ASSERT_TRUE(world.RunUntil([](const Progress& run) { return run.step == 2; }));

  world.Start({.name = "w2"});

  ASSERT_TRUE(world.RunUntil([](const Progress& run) { return run.step == 4; }));
  EXPECT_EQ(world.Progress().stages.size(), 2);
  EXPECT_THAT(world.Finish(), IsEmpty());
}

TEST_F(TrainerSimulation, AWorkerThatComesAsAnotherDiesIsPartOfTheRepair) {
  config.placement.replicas = 2;
  World& world = Begin({{.name = "w1"}, {.name = "w2"}});
  AwaitStep(5);
  const std::uint32_t before = world.newest_placement;

  world.Living().front()->Kill();
  world.Start({.name = "w3"});

  EXPECT_THAT(AwaitStep(30).stages.at(0).workers, ::testing::SizeIs(2));
  EXPECT_EQ(world.newest_placement, before + 1);
  EXPECT_EQ(ExpectPromisesKept(), 0);
}

TEST_F(TrainerSimulation, ChurnThatReplicasAbsorbHoldsNoNewcomerBack) {
  config = SimulatedConfig(100'000);
  config.placement.replicas = 2;
  World& world = Begin({{}, {}, {}, {}});
  const auto has_all = [&](const Progress& run) {
    const auto placed = run.stages | std::views::transform(&Progress::Stage::workers) | std::views::join |
                        std::ranges::to<std::set>();
    return std::ranges::all_of(world.Living(),
                               [&](const auto& each) { return placed.contains(each->Identity().name()); });
  };
  AwaitStep(2);
  for (int round = 0; round < 10; ++round) {
    // The newest is lost in its first step, and then one that has trained for some.
    for (const std::int64_t steps : {0, 3}) {
      ASSERT_TRUE(world.RunUntil(has_all, 5s)) << nlohmann::json(world.Progress());
      if (steps > 0) AwaitStep(world.Progress().step + steps);
      world.Living().back()->Kill();
      world.Start({});
    }
  }
  EXPECT_GE(world.Progress().recoveries, 19);
  EXPECT_EQ(world.Progress().steps_recomputed, 0);
}

TEST_F(TrainerSimulation, NewcomersThatNeverFinishAStepAreHeldBackEvenWithReplicas) {
  config = SimulatedConfig(1000);
  config.placement.replicas = 2;
  const World& world = Begin({{.name = "w1"}, {.name = "w2"}, {.most_layers = 1}});
  const Progress run = Await([](const Progress& progress) { return !progress.excluded.empty(); });
  EXPECT_THAT(run.excluded.at(0).reason, HasSubstr("new workers were lost"));
  EXPECT_EQ(ExpectPromisesKept(), 0);
  EXPECT_LE(world.Progress().recoveries, 6);
}

TEST_F(TrainerSimulation, ARunAdvancesOnAWorkerThatLivesForSecondsIfItHasNoOther) {
  config.checkpoint.every_steps = 0;
  Begin({{.name = "brief", .life = 5s}});
  ExpectPromisesKept();
}

TEST_F(TrainerSimulation, ADrainSavesWhileASlowHeirCopies) {
  config.checkpoint.every_steps = 0;
  World& world = Begin({{.name = "w1"}});
  AwaitStep(30);
  const std::shared_ptr<FakeWorker> holder = world.Living().front();
  world.Start({.name = "far", .copy_time = 9s});
  AwaitStep(64);
  holder->Drain();
  EXPECT_EQ(ExpectPromisesKept(), 0);
  EXPECT_FALSE(holder->Alive());
}

TEST_F(TrainerSimulation, EveryLossIsLoggedHoweverRareTheCheckpoints) {
  config = SimulatedConfig(4100);
  config.checkpoint.every_steps = 0;
  config.eval.every_steps = 5;
  Begin({{.name = "w1"}});
  EXPECT_EQ(ExpectPromisesKept(), 0);
}

TEST_F(TrainerSimulation, ALoopThatContinuesAsNewInMidIterationStillSeesEachStepOnce) {
  config.eval.every_steps = 1;  // So that a pause, which comes during a step, holds the loop in Evaluate.
  World& world = Begin({{.name = "w1"}}, OwnLoopState());
  AwaitStep(15);
  const std::int64_t step = Pause().step;
  const std::string paused_run = world.client.Describe(kRun).run_id;
  while (world.client.Describe(kRun).run_id == paused_run)
    world.client.Send(kRun, training::kControl, training::Control::kPause);
  EXPECT_EQ(world.Progress().step, step);
  Resume();
  EXPECT_EQ(ExpectPromisesKept(), 0);
}

TEST_F(TrainerSimulation, ADrainLosesNoUpdateWhileTheLoopWaitsForSomethingOfItsOwn) {
  config.checkpoint.every_steps = 0;
  World& world = Begin({{.name = "w1"}}, OwnLoopState{.dawdle_at = 25});
  while (world.Progress().step < 25) world.environment.Skip(1s);
  world.environment.Skip(1min);
  const std::shared_ptr<FakeWorker> holder = world.Living().front();
  holder->Drain();
  world.environment.Skip(10min);
  EXPECT_FALSE(holder->Alive());
  EXPECT_EQ(world.Progress().checkpoint_step, 25);
  world.Start({.name = "w2"});
  world.environment.Skip(50min);
  // Only the gradient that the loop had not decided on has gone with the worker.
  EXPECT_EQ(Await(training::HasEnded).steps_recomputed, 1);
  EXPECT_THAT(world.Finish(), testing::Each(HasSubstr("it reports 1 steps recomputed")));
}

TEST_F(TrainerSimulation, ALoopThatOnlyCallsBetweenStepsIsPausedAndStoppedWithItsStepsSaved) {
  config.checkpoint.every_steps = 0;
  World& world = Begin({{.name = "w1"}}, OwnLoopState{.idle_at = 25});
  while (world.Progress().step < 25) world.environment.Skip(1s);
  world.client.Send(kRun, training::kControl, training::Control::kPause);
  world.environment.Skip(5min);
  EXPECT_EQ(world.Progress().status, "paused");
  EXPECT_EQ(world.Progress().checkpoint_step, 25);
  world.client.Send(kRun, training::kControl, training::Control::kResume);
  world.environment.Skip(5min);
  EXPECT_EQ(world.Progress().status, "running");
  world.client.Cancel(kRun);
  world.environment.Skip(5min);
  EXPECT_EQ(world.Progress().status, "canceled");
}

TEST_F(TrainerSimulation, ALoopThatStopsBeforeTheStepOfARepeatedIterationEndsWithThatStep) {
  config.eval.every_steps = 1;
  World& world = Begin({{.name = "w1"}}, OwnLoopState{.stops_when_restarted = true});
  AwaitStep(15);
  const std::int64_t step = Pause().step;
  const std::string paused_run = world.client.Describe(kRun).run_id;
  while (world.client.Describe(kRun).run_id == paused_run)
    world.client.Send(kRun, training::kControl, training::Control::kPause);
  Resume();
  const training::Progress end = Await(training::HasEnded);
  EXPECT_EQ(std::tuple(end.status, end.step, end.checkpoint_step), std::tuple("completed", step, step));
}

TEST_F(TrainerSimulation, ALoopMayStopEarlyEvenAtAStepThatIsSavedAlready) {
  Begin({{.name = "w1"}, {.name = "w2"}}, OwnLoopState{.stop_at = 37});
  EXPECT_EQ(ExpectPromisesKept(), 0);
}

TEST_F(TrainerSimulation, ALossCostsOnlyTheLanesOfItsOwnPipeline) {
  config.batch.microbatches = 8;
  config.placement.replicas = 2;
  World& world = Begin({{.name = "w1"}, {.name = "w2"}, {.name = "w3"}, {.name = "w4"}});
  AwaitStep(45);
  world.Living().back()->Kill();
  EXPECT_EQ(ExpectPromisesKept(), 0);
  EXPECT_EQ(world.Progress().recoveries, 1);
  EXPECT_EQ(world.backward_passes, (8 * config.steps) + 4);
}

TEST_F(TrainerSimulation, AWorkerBehindASlowLinkIsLeftOutAndToldWhy) {
  for (const std::int64_t replicas : {1, 2}) {
    config.placement.replicas = replicas;
    World& world = Begin({{.name = "w1"}});
    AwaitStep(5);
    const std::shared_ptr<FakeWorker> far = world.Start({.name = "a", .bytes_per_second = 1e4});
    const Progress run = AwaitStep(100);
    EXPECT_THAT(run.excluded.at(0).reason, HasSubstr("the link between a and w1 carries 0.08 Mbit/s"));
    EXPECT_EQ(run.missing_replicas.size(), replicas - 1);
    EXPECT_THAT(run.missing_replicas, testing::Each(HasSubstr("it would slow the run")));
    EXPECT_THAT(far->Notices(), Contains(HasSubstr("Mbit/s")));
    EXPECT_EQ(ExpectPromisesKept(), 0);
    EXPECT_EQ(far->MostLayersHeld(), 0);
  }
}

TEST_F(TrainerSimulation, AWorkerThatGetsNoLayersIsToldWhy) {
  World& world = Begin({{.name = "w1"}});
  AwaitStep(5);
  const std::shared_ptr<FakeWorker> other = world.Start({.name = "other", .arithmetic = "another processor"});
  EXPECT_THAT(AwaitStep(50).excluded.at(0).reason, HasSubstr("another processor"));
  EXPECT_THAT(other->Notices(), Contains(HasSubstr("another processor")));
}

TEST_F(TrainerSimulation, ARunThatBeginsOnMixedKindsClaimsNothingAndWaitsForNeither) {
  World& world = Begin({{.name = "w1"}, {.name = "other", .arithmetic = "another processor"}});
  EXPECT_FALSE(AwaitStep(5).reproducible);
  world.Start({.name = "third", .arithmetic = "a third processor"});
  const training::Progress later = AwaitStep(80);
  EXPECT_THAT(later.excluded, testing::IsEmpty());
  EXPECT_EQ(later.stages.size(), 3);
}

}  // namespace
}  // namespace swarmflow::trainer_simulation
