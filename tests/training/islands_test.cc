// tests/oracles compares the numbers with PyTorch's, and tests/cluster has sites behind slow links.

#include "activities/client/training_client.h"
#include "activities/storage/run_folder.h"
#include "tests/training/open_run.h"

namespace swarmflow::test {
namespace {

using training::Progress;

class Islands : public OpenRun {
 protected:
  Islands() {
    config.model = {.type = "gpt2", .layers = 3, .width = 16, .heads = 2, .context = 12, .dropout = 0.1};
    config.islands = {.count = 2, .sync_every = 9, .fragments = 3};
    config.eval.every_steps = 20;
  }

  void AddTo(const std::string& zone) { zones_[AddWorker({"--zone", zone})] = zone; }

  void KillAndReplace(const std::string& name) {
    Kill(name);
    AddTo(zones_.at(name));
    AwaitWorking(cluster, kRun, 4);
  }

  void BeginInTwoZones() {
    for (const char* zone : {"east", "east", "west", "west"}) AddTo(zone);
    cluster.AwaitWorkers();
    StartTraining(cluster, kRun, config);
    AwaitWorking(cluster, kRun, 4);
  }

  Progress FinishAndExpectSameWeights() {
    Train({"pause", kRun});
    config.steps = AwaitStatus(cluster, kRun, "paused").step + 20;
    Train({"set", kRun, std::format("steps={}", config.steps)});
    Train({"resume", kRun});
    const Progress end = AwaitStatus(cluster, kRun, "completed");
    EXPECT_TRUE(end.reproducible);
    EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(config));
    return end;
  }

 private:
  std::map<std::string, std::string> zones_;  // By worker.
};

TEST_F(Islands, WithReplicasKillsInMidSyncRecomputeNothing) {
  config.placement.replicas = 2;
  BeginInTwoZones();
  for (const char* point : {"publish", "collect", "update"}) {
    cluster.Arm(point);
    KillAndReplace(cluster.AwaitStoppedWorker());
  }
  const Progress end = FinishAndExpectSameWeights();
  EXPECT_EQ(end.recoveries, 3);
  EXPECT_EQ(end.steps_recomputed, 0);
}

TEST_F(Islands, ASiteThatIsLostInMidSyncComesBackInTheOtherAndOnlyItsStepsAreRepeated) {
  config.checkpoint.every_steps = 0;
  BeginInTwoZones();
  Train({"checkpoint", kRun});
  const std::int64_t saved =
      Await([](const Progress& run) { return run.checkpoint_step.has_value(); }).checkpoint_step.value();
  AwaitStep(saved + 25);
  cluster.Arm("publish");
  const bool in_east = cluster.AwaitStoppedWorker() <= "w2";
  for (const char* name : {in_east ? "w1" : "w3", in_east ? "w2" : "w4"}) Kill(name);

  const Progress back = Await([](const Progress& run) { return run.steps_recomputed >= 25 && !run.message; });
  EXPECT_THAT(back.last_recovery.value(),
              HasSubstr(std::format("island {} went back to step {}", in_east ? 0 : 1, saved)));
  for (const Progress::Stage& stage : back.stages) EXPECT_EQ(stage.zone, in_east ? "west" : "east");
  EXPECT_THAT(Swarmctl(Addressed({"describe", kRun})).output,
              HasSubstr(in_east ? "; island 1 in west: embed" : "; island 1 in east: embed"));
  AddTo("north");
  AddTo("north");
  AwaitWorking(cluster, kRun, 4);
  EXPECT_EQ(FinishAndExpectSameWeights().steps_recomputed, back.steps_recomputed);
}

TEST_F(Islands, ARunGoesOnFromACheckpointInMidSyncWithItsIslandsOrWithout) {
  config.steps = 40;
  config.checkpoint = {
      .dir = config.checkpoint.dir, .every_steps = 13, .keep = 9};  // Syncs are sent at steps 12 and 39.
  Begin(1);
  const Progress whole = AwaitStatus(cluster, kRun, "completed");
  const auto checkpoints =
      training::RunFolder(config.checkpoint.dir).Checkpoints() | std::ranges::to<std::map>();
  const auto from_step = [&](std::int64_t step, const std::string& id, const std::string& setting) {
    Train({"start", "--id", id, "--from", checkpoints.at(step), "--set",
           "checkpoint.dir=" + (folder / id).string(), "--set", setting});
    const Progress end = AwaitStatus(cluster, id, "completed");
    EXPECT_EQ(training::StepsOf(client, id).front().step, step + 1);
    return end;
  };

  const auto notice = [&](const char* step) {
    return Swarmctl(Addressed({"export", kRun, "--to", folder / step, "--step", step})).errors;
  };
  EXPECT_THAT(notice("13"), HasSubstr(std::format("trail their own by up to {} steps",
                                                  config.islands.sync_every + config.islands.delay)));
  EXPECT_EQ(notice("40"), "");
  const nlohmann::json sizes = Train({"check", "--from", checkpoints.at(13)});
  EXPECT_EQ(sizes["parameters"], training::AskForManifest(config, TestedWorker()).ParameterCount());
  EXPECT_GT(sizes["checkpoint_bytes"],
            Train({"check", "--from", checkpoints.at(13), "--set", "islands.count=1"})["checkpoint_bytes"]);

  for (const std::int64_t step : {13, 39})
    EXPECT_EQ(from_step(step, std::format("same-{}", step), "islands.count=2").weights_sha256,
              whole.weights_sha256);
  EXPECT_THAT(
      Swarmctl(Addressed({"start", "--id", "short", "--from", checkpoints.at(40), "--set", "steps=41"}))
          .errors,
      HasSubstr("go on to step 42 at least"));
  for (const char* count : {"1", "3"})
    EXPECT_NEAR(from_step(13, count, std::format("islands.count={}", count)).validation_loss.value(),
                whole.validation_loss.value(), 0.3);
}

}  // namespace

}  // namespace swarmflow::test
