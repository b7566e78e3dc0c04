// What a run's final weights do not show: steps that were made twice, and losses that were never logged.

#include "activities/formats/step_log.h"
#include "tests/training/open_run.h"

namespace swarmflow::test {
namespace {

using training::Progress;

class LostWork : public OpenRun {
 protected:
  LostWork() {
    config.model = {.layers = 1, .width = 8, .heads = 1, .head_size = 4, .widening = 1, .context = 4};
    config.batch = {.microbatches = 1, .microbatch_size = 1};
    config.eval.max_tokens = 4;
    config.checkpoint.every_steps = 0;
  }

  // Waits until the run has caught up after this many failures, and gives the step that the last one struck.
  std::int64_t AwaitRecovery(std::size_t count) {
    std::vector<std::int64_t> steps;
    WaitUntil([&] {
      std::this_thread::sleep_for(20ms);
      steps.clear();
      for (const nlohmann::ordered_json& event : training::EventsOf(client, kRun)) {
        if (event["event"] == "recovery") steps.push_back(event["at_step"]);
      }
      return steps.size() >= count;
    });
    return steps.back();
  }
};

TEST_F(LostWork, AWorkerThatIsKilledWheneverItHasLayersCostsOnlyItsOwnStepsAndIsThenLeftOut) {
  constexpr int kMostKills = 4;
  const std::string doomed = "doomed";
  config.model.layers = 4;
  config.batch.microbatches = 4;
  Begin(1);
  AwaitStep(50);

  int kills = 0;
  for (; kills < kMostKills; ++kills) {
    const Progress before = Now();
    cluster.StartWorker(doomed, {"--roles", "stages"});
    const Progress joined = Await([&](const Progress& run) {
      return WorkersIn(run).contains(doomed) ||
             (!run.excluded.empty() && run.excluded.front().reason.contains("lost"));
    });
    if (!WorkersIn(joined).contains(doomed)) break;
    AwaitStep(joined.step + 5);
    Kill(doomed);

    const std::int64_t killed_at = AwaitRecovery(kills + 1);
    const Progress after = AwaitWorking(cluster, kRun, 1);
    EXPECT_THAT(after.last_recovery.value(), HasSubstr("doomed was lost, so the run went back"));
    EXPECT_LE(after.steps_recomputed - before.steps_recomputed, killed_at - before.step)
        << "it joined after step " << before.step << ", and " << *after.last_recovery;
  }
  ASSERT_EQ(kills, 2) << "it was given layers this many times";

  const Progress left_out = Now();
  EXPECT_THAT(left_out.excluded.at(0).reason, HasSubstr("lost 2 times, each soon after getting layers"));
  EXPECT_THAT(WorkersIn(AwaitStep(left_out.step + 10)), ElementsAre("w1"));
  const Progress end = StopAndExpectSameWeights();
  EXPECT_EQ(end.recoveries, kills);
  EXPECT_EQ(end.steps_recomputed, left_out.steps_recomputed);
}

TEST_F(LostWork, EveryLossIsLoggedThoughTheOnlyCheckpointIsTheLast) {
  // With a validation after each, these make more lines than the workflow's state can hold.
  config.steps = 2260;
  config.eval.every_steps = 1;
  AddWorker();
  StartTraining(cluster, kRun, config);
  const Progress end = AwaitStatus(cluster, kRun, "completed");
  EXPECT_EQ(end.steps_recomputed, 0);
  const training::RunFolder stored(config.checkpoint.dir);
  EXPECT_EQ(stored.Checkpoints().size(), 1);

  std::set<std::int64_t> trained;
  std::set<std::int64_t> validated;
  for (const training::LoggedStep& line : training::ReadLoggedSteps(stored))
    (line.validation_loss ? validated : trained).insert(line.step);
  EXPECT_EQ(std::ssize(trained), config.steps);
  EXPECT_EQ(std::ssize(validated), config.steps);
}

}  // namespace
}  // namespace swarmflow::test
