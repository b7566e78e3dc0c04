#include "swarmflow/training/workflow.h"
#include "tests/support/support.h"
#include "tests/trainer_simulation/fixture.h"
#include "tests/trainer_simulation/reference.h"
#include "training_sdk/runs.h"

namespace swarmflow::trainer_simulation {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using training::Progress;

class IslandSimulation : public TrainerSimulation {
 protected:
  IslandSimulation() {
    config.islands = {.count = 2, .sync_every = 8};
    config.checkpoint.every_steps = 40;
  }

  World& BeginInTwoSites() {
    return Begin({{.name = "e1", .zone = "east"},
                  {.name = "e2", .zone = "east"},
                  {.name = "w1", .zone = "west"},
                  {.name = "w2", .zone = "west"}});
  }

  static std::vector<std::string> Zones(const Progress& run) {
    std::map<std::int64_t, std::string> zones;
    for (const Progress::Stage& stage : run.stages) zones[stage.island.value()] = stage.zone;
    return zones | std::views::values | std::ranges::to<std::vector>();
  }

  static void KillSite(const World& world, const std::string& zone) {
    for (const std::shared_ptr<FakeWorker>& worker : world.Living()) {
      if (worker->GetMachine().zone == zone) worker->Kill();
    }
  }
};

TEST_F(IslandSimulation, ALostSiteAloneComputesItsStepsAgainAndMovesBackWhenItReturns) {
  World& world = BeginInTwoSites();
  const Progress before = AwaitStep(65);
  EXPECT_THAT(Zones(before), ElementsAre("east", "west"));
  KillSite(world, "west");
  const Progress lagging = Await([](const Progress& run) { return run.steps_recomputed > 0; });
  EXPECT_GE(lagging.step, before.step);
  EXPECT_THAT(lagging.message.value(), HasSubstr("computing its steps again"));
  EXPECT_THAT(Zones(AwaitStep(100)), ElementsAre("east", "east"));
  EXPECT_THAT(world.Progress().last_recovery.value(), HasSubstr("island 1 went back to step 40"));

  world.Start({.name = "n1", .zone = "north"});
  world.Start({.name = "n2", .zone = "north"});
  EXPECT_THAT(Zones(AwaitStep(150)), ElementsAre("east", "north"));
  EXPECT_EQ(ExpectPromisesKept(), lagging.step - 40);
  EXPECT_EQ(world.checker.StepsMadeAgain(0), 0);
}

TEST_F(IslandSimulation, ASecondLossWhileOneLagsSendsAllBackSoThatTheyCanSaveOnTheWay) {
  World& world = BeginInTwoSites();
  const std::int64_t step = AwaitStep(70).step;
  KillSite(world, "west");
  Await([](const Progress& run) { return run.steps_recomputed > 0; });
  world.Living().front()->Kill();
  ExpectPromisesKept();
  EXPECT_GE(world.checker.StepsMadeAgain(0), step - 41);
  EXPECT_EQ(world.checker.Fallbacks(), 2);
}

TEST_F(IslandSimulation, AFullStoreHoldsASyncUpAndCostsNoStep) {
  config.checkpoint.every_steps = 0;
  World& world = BeginInTwoSites();
  AwaitStep(20);
  world.store.full = true;
  const Progress held = Await([](const Progress& run) { return run.retrying; });
  EXPECT_THAT(held.message.value(), HasSubstr("No space left"));
  world.environment.Skip(1min);
  world.store.full = false;
  EXPECT_EQ(AwaitStep(held.step + 5).status, "running");
  EXPECT_EQ(ExpectPromisesKept(), 0);
  EXPECT_EQ(world.Progress().recoveries, 0);
}

TEST_F(IslandSimulation, OnlyTheOuterGradientsSinceTheCheckpointAreKept) {
  const World& world = BeginInTwoSites();
  AwaitStep(180);
  EXPECT_EQ(std::get<1>(world.store.outer.begin()->first), 160 - config.islands.delay);
}

TEST_F(IslandSimulation, ARollbackIsNotUndoneToTooNearAnEndThatWasSetMeanwhile) {
  World& world = BeginInTwoSites();
  AwaitStep(75);
  const std::int64_t step = Pause().step;
  world.AnnounceRollBack(70);
  world.client.Call(kRun, training::kRollBackAtAnyCost, 70);
  Await([](const Progress& run) { return run.rolling_back_to.has_value(); });
  world.client.Call(kRun, training::kSet, {{"steps", std::to_string(step + 1)}});
  EXPECT_THAT(test::MessageOf<UpdateError>([&] { world.client.Call(kRun, training::kUndoRollBack); }),
              HasSubstr("to be averaged"));
}

TEST_F(IslandSimulation, AnOperatorMustLeaveTwoStepsForTheIslandsToBeAveraged) {
  const World& world = BeginInTwoSites();
  AwaitStep(20);
  const std::int64_t step = Pause().step;
  EXPECT_THROW(world.client.Call(kRun, training::kSet, {{"steps", std::to_string(step + 1)}}), UpdateError);
  world.client.Call(kRun, training::kSet, {{"steps", std::to_string(step + 2)}});
  Resume();
  config.steps = step + 2;
  const ReferenceRun same =
      TrainUndisturbed(config, config.steps,
                       {[](std::int64_t /*step*/) { return 0U; },
                        [&](std::int64_t /*step*/, double /*loss*/) { return config.optimizer.lr; }});
  EXPECT_EQ(Await(training::HasEnded).weights_sha256, DigestOf(same.weights));
}

}  // namespace

}  // namespace swarmflow::trainer_simulation
