#pragma once

#include "tests/support/training_support.h"

namespace swarmflow::test {

// A run that goes on for as long as the test's story takes, on a cluster of its own.
class OpenRun : public ::testing::Test {
 protected:
  static constexpr const char* kRun = "run";

  OpenRun() {
    config.batch = {.microbatches = 5, .microbatch_size = 2};
    config.eval.every_steps = 100;
    config.checkpoint.every_steps = 40;
  }

  void TearDown() override {
    if (!HasFailure()) return;
    std::cerr << Swarmctl(Addressed({"events", kRun})).output
              << Swarmctl(Addressed({"describe", kRun})).output;
  }

  void Begin(int workers, std::int64_t replicas = 1) {
    config.placement.replicas = replicas;
    for (int i = 0; i < workers; ++i) AddWorker();
    cluster.AwaitWorkers();
    StartTraining(cluster, kRun, config);
    AwaitWorking(cluster, kRun, workers);
  }

  // Each has a new name.
  std::string AddWorker(const std::vector<std::string>& flags = {}) {
    std::string name = std::format("w{}", ++added_);
    cluster.StartWorker(name, flags);
    return name;
  }

  void Kill(const std::string& name) {
    cluster.Workers().at(name)->Signal(SIGKILL);
    EXPECT_EQ(cluster.Workers().at(name)->Wait(), 128 + SIGKILL);
    cluster.Workers().erase(name);
  }

  training::Progress Now() { return training::DescribeTraining(client, kRun).progress; }

  training::Progress Await(const std::function<bool(const training::Progress&)>& condition,
                           std::source_location where = std::source_location::current()) {
    training::Progress progress;
    WaitUntil(
        [&] {
          std::this_thread::sleep_for(20ms);
          return condition(progress = Now());
        },
        1min, where);
    return progress;
  }
  training::Progress AwaitStep(std::int64_t step) {
    return Await([&](const training::Progress& progress) { return progress.step >= step; });
  }

  std::vector<std::string> Addressed(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"--address", cluster.ServerAddress(), "train"});
    return arguments;
  }
  nlohmann::json Train(std::vector<std::string> arguments) const {
    return SwarmctlJson(Addressed(std::move(arguments)));
  }
  std::string Events(const std::string& kind) const { return EventTexts(client, kRun, kind); }

  // Faults can take many steps to show, so it goes on for a while first.
  training::Progress StopAndExpectSameWeights() {
    AwaitStep(std::max<std::int64_t>(Now().step + 20, 100));
    Train({"stop", kRun});
    const training::Progress end = AwaitStatus(cluster, kRun, "canceled");
    EXPECT_EQ(end.checkpoint_step, end.step);
    EXPECT_TRUE(end.reproducible);
    training::Config same = config;
    same.steps = end.step;
    EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(same));
    return end;
  }

  TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 1'000'000);
  TestCluster cluster{"2"};
  const Client client = cluster.MakeClient();

 private:
  int added_ = 0;
};

}  // namespace swarmflow::test
