#pragma once

// How one copy of the model is cut among some workers.

#include <optional>
#include <span>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"
#include "training_sdk/manifest.h"

namespace swarmflow::training {

// A worker that could be given layers.
struct Candidate {
  v1::StageWorker worker;
  double speed = 1;  // Of one core, relative to the other candidates'.
  std::uint64_t memory_bytes = 0;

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

// The memory that the stage needs for each microbatch whose weights' gradients it puts off.
std::uint64_t DeferralBytes(const Config& config, const Manifest& model, const v1::StagePlan& stage);

// The memory that layers [first, end) need, with `window` microbatches in flight and `slots` passes at once.
std::uint64_t StageBytes(const Config& config, const Manifest& model, int first, int end, std::int64_t window,
                         std::int64_t slots);

}  // namespace swarmflow::training
