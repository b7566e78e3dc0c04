#pragma once

// What one simulated run takes place in: the real workflow on the real engine, with fake workers and a store
// in memory. They meet only through the activities of training_sdk/contract.h.

#include <map>

#include "swarmflow/testing.h"
#include "tests/trainer_simulation/checker.h"
#include "tests/trainer_simulation/own_loop.h"
#include "training_sdk/contract.h"

namespace swarmflow::trainer_simulation {

using namespace std::chrono_literals;

inline constexpr const char* kRun = "run";

// How a machine sees the checkpoints.
enum class View : std::uint8_t { kTrue, kEmpty, kFlippedBits };

// What stays the same when a worker is started again.
struct Machine {
  std::string name;           // Empty gives each process a name of its own.
  Duration copy_time = 20ms;  // To fetch one layer from a peer.
  View view = View::kTrue;
  int most_layers = INT_MAX;  // With more, its process is killed for want of memory.
  Duration life{};            // If not zero, each of its processes is killed at this age.
  std::string arithmetic = "cpu";
  std::uint64_t memory_bytes = std::uint64_t{1} << 30;
  std::string zone;  // With islands, no other zone can reach it.
  double bytes_per_second = 1e10;
};

class FakeWorker;

struct World {
  World(training::Config config, std::uint64_t seed, Duration time_of_step);

  // Starts a process, and another whenever that ends by its machine's own fault.
  std::shared_ptr<FakeWorker> Start(const Machine& machine);
  void Begin();
  // As Begin, with OwnLoop in place of our own.
  void BeginOwnLoop(const OwnLoopState& state = {});
  // The checker must know of a rollback, and of its stated cost, before the run acts on it.
  void AnnounceRollBack(std::int64_t step);
  // What an accelerator needs of its host, with nothing to spare.
  [[nodiscard]] std::uint64_t LeastHostBytes() const;
  [[nodiscard]] training::Progress Progress() const;
  [[nodiscard]] std::vector<std::shared_ptr<FakeWorker>> Living() const;
  // Moves the clock on, with the checker watching, until `done` or for `limit`. Says whether it was done.
  bool RunUntil(const std::function<bool(const training::Progress&)>& done, Duration limit = 30min);
  // Lets the run complete, and gives every promise that it has broken on its way.
  std::vector<std::string> Finish();

  const training::Config config;
  const Duration step_time;
  TestEnvironment environment;
  const Client& client = environment.GetClient();
  Store store;
  Checker checker{config, store};
  // Whether the run can save whenever it wants to. A drain then costs no step, and neither does the loss of a
  // worker cost any that were made before it was given layers.
  bool saves_always = true;
  // The workers are accelerators whose hosts have no memory to spare. Set it before any starts.
  bool saves_in_place = false;
  std::uint32_t newest_placement = 0;
  std::int64_t backward_passes = 0;                            // Through the embedding.
  std::map<std::string, std::uint32_t> lineages;               // Of the checkpoints' folders.
  std::map<std::string, std::shared_ptr<FakeWorker>> workers;  // By address, the dead ones too.

 private:
  void Watch(const AsyncActivity<v1::WatchWorkersResult>& attempt, const v1::WatchWorkersInput& input);
};

// A model of six layers.
training::Config SimulatedConfig(std::int64_t steps);

}  // namespace swarmflow::trainer_simulation
