#pragma once

#include <gmock/gmock.h>
#include "common/log.h"
#include "tests/trainer_simulation/fake_worker.h"

namespace swarmflow::trainer_simulation {

class TrainerSimulation : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (std::getenv("SWARMFLOW_LOG") == nullptr) Log().set_level(spdlog::level::off);
  }

  // Starts `config` on these machines.
  World& Begin(const std::vector<Machine>& machines, const std::optional<OwnLoopState>& own_loop = {}) {
    World& world = world_.emplace(config, 1, 100ms);
    world.saves_in_place = saves_in_place;
    for (const Machine& machine : machines) world.Start(machine);
    if (own_loop) {
      world.BeginOwnLoop(*own_loop);
    } else {
      world.Begin();
    }
    return world;
  }
  training::Progress Await(const std::function<bool(const training::Progress&)>& condition) {
    EXPECT_TRUE(world_->RunUntil(condition)) << nlohmann::json(world_->Progress());
    return world_->Progress();
  }
  training::Progress AwaitStep(std::int64_t step) {
    return Await([=](const training::Progress& run) { return run.step >= step; });
  }
  training::Progress Pause() {
    world_->client.Send(kRun, training::kControl, training::Control::kPause);
    return Await([](const training::Progress& run) { return run.status == "paused"; });
  }
  void Resume() { world_->client.Send(kRun, training::kControl, training::Control::kResume); }
  // Gives the steps that were recomputed.
  std::int64_t ExpectPromisesKept() {
    EXPECT_THAT(world_->Finish(), testing::IsEmpty());
    return world_->Progress().steps_recomputed;
  }
  [[nodiscard]] std::set<std::int64_t> StoredSteps() const {
    return world_->store.folders | std::views::values | std::views::transform(&StoredCheckpoint::step) |
           std::ranges::to<std::set>();
  }

  training::Config config = SimulatedConfig(200);
  bool saves_in_place = false;

 private:
  std::optional<World> world_;
};

}  // namespace swarmflow::trainer_simulation
