#pragma once

#include <optional>

#include "training_sdk/layer_costs.h"

namespace swarmflow::cli {

// One of the equal workers that `train check` plans for.
struct WorkerSize {
  training::Hardware hardware = training::Hardware::kCpu;
  std::uint64_t memory_bytes = 0;  // What it offers runs.
  int cores = 1;                   // For a CPU.
};

struct WorkerCount {
  int workers = 0;
  // The most that any of them needs, and the most that a checkpoint's copy of its layers would take besides.
  std::uint64_t memory_bytes = 0;
  std::uint64_t snapshot_bytes = 0;
  bool recomputes = false;
};

// The fewest that the planner can place one copy of the model on. There is no result if a layer is too large.
std::optional<WorkerCount> FewestWorkers(training::Config config, const training::Manifest& model,
                                         const WorkerSize& size);

}  // namespace swarmflow::cli
