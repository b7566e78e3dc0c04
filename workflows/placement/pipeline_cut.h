#pragma once

// How one copy of the model is cut among some workers.

#include <optional>
#include <span>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"
#include "workflows/placement/stage_memory.h"

namespace swarmflow::training {

inline Hardware HardwareOf(const v1::StageWorker& worker) {
  return worker.speed() > 1 ? Hardware::kAccelerator : Hardware::kCpu;
}

// A worker that could be given layers.
struct Candidate {
  v1::StageWorker worker;
  double speed = 1;  // Of one core, relative to the other candidates'.
  std::uint64_t memory_bytes = 0;
  std::uint64_t host_memory_bytes = 0;  // For an accelerator.

  // How many passes it runs at once.
  [[nodiscard]] std::int64_t Slots(const Config& config) const {
    return std::max<std::int64_t>(worker.cores() / config.threads, 1);
  }
  [[nodiscard]] double Cores() const { return std::max(worker.cores(), 1U); }
  [[nodiscard]] double Capacity() const { return speed * Cores(); }
};

// Gives the workers neighbouring layers in their order, so that the slowest stage is as fast as it can be,
// and then so that the work is as even as it can be. It may leave some out. There is no result if the model
// does not fit.
std::optional<v1::PipelinePlan> CutPipeline(const Config& config, const Manifest& model,
                                            std::span<const Candidate> workers);

// The sum of LayerCost over the stage's layers.
double StageCost(const Config& config, const Manifest& model, const v1::StagePlan& stage);

}  // namespace swarmflow::training
