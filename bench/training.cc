#include "bench/training.h"

#include <sched.h>

#include "bench/swarm_run.h"

namespace swarmflow::bench {
namespace {

// Keeps this thread, and the processes that it starts, to as many cores as the peers use.
class TwoCores {
 public:
  TwoCores() {
    sched_getaffinity(0, sizeof all_, &all_);
    cpu_set_t two = all_;
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&two) > 2; --cpu) CPU_CLR(cpu, &two);
    sched_setaffinity(0, sizeof two, &two);
  }
  ~TwoCores() { sched_setaffinity(0, sizeof all_, &all_); }

 private:
  cpu_set_t all_{};
};

// Each ends with a checkpoint, which is timed. The first two steps are not.
training::Config ConfigNamed(const std::string& name) {
  training::Config config{.steps = 52};
  if (name.starts_with("swarm-jax")) {
    config = {.model = {.layers = 6,
                        .width = 512,
                        .heads = 8,
                        .head_size = 128,
                        .context = 128,
                        .norm = training::Norm::kNone},
              .batch = {.microbatches = 4, .microbatch_size = 16},
              .optimizer = {.lr = 2e-4},
              .steps = 8};
  }
  if (name.ends_with("stored")) config.model.backward = training::BackwardMode::kStored;
  return config;
}

Figures MeasureOurs(const fs::path& folder, const training::Config& config) {
  SwarmRun run(folder, config, 2, /*separate_workflow=*/true);
  double most = 0;
  const auto note_memory = [&, due = 0.0](const training::Progress& progress, double now) mutable {
    // Looking is not free. The peak comes with the checkpoint.
    if (now < due && progress.step < config.steps) return;
    due = now + 1;
    double total = TreePssMib(run.Cluster().Server().Id());
    for (const auto& [name, worker] : run.Cluster().Workers()) total += TreePssMib(worker->Id());
    most = std::max(most, total);
  };
  run.Follow(0, note_memory, Duration(200));
  return {
      {"n", config.steps}, {"tokens_per_second", run.Last().tokens_per_second.value()}, {"pss_mib", most}};
}

}  // namespace

Figures MeasureTraining(const fs::path& folder, const std::string& name, const fs::path& peers,
                        bool slow_disk_too) {
  const TwoCores pinned;
  training::Config config = ConfigNamed(name);
  Figures figures = MeasureOurs(folder, config);
  WriteLetters(config.data.path = folder / "text");
  WriteFile(folder / "config.json", nlohmann::json(config).dump());
  AddPeer(figures, peers, config.model.Inverts() ? "pytorch-revnet" : "pytorch-1f1b", folder / "config.json",
          {"tokens_per_second"});
  if (slow_disk_too) AddSlowDisk(figures, "tokens_per_second", [&] { return MeasureOurs(folder, config); });
  return figures;
}

}  // namespace swarmflow::bench
