#pragma once

// What a layer of a manifest needs under a run's configuration.

#include <bit>
#include <utility>

#include "training_sdk/manifest.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {

// An estimate of the time for one token, forward and backward, in multiplications.
inline double LayerCost(const Config& config, const LayerManifest& layer) {
  // Starting a parameter's operations takes the same time whatever their size. In a tiny layer that is most
  // of it.
  const double overhead = 1e6 * static_cast<double>(layer.parameters.size() + layer.frozen.size()) /
                          static_cast<double>(config.batch.microbatch_size * config.model.context);
  return overhead + layer.cost;
}

enum class Hardware : std::uint8_t { kCpu, kAccelerator };

// The weights and moments, which is also what a checkpoint copies if the store is slower than a step.
inline std::uint64_t SnapshotBytes(const LayerManifest& layer) {
  return 3 * sizeof(float) * layer.ParameterCount();
}

// What a layer takes on a worker that only holds it.
inline std::uint64_t HeldBytes(const LayerManifest& layer) {
  std::uint64_t bytes = SnapshotBytes(layer);
  for (const ParameterShape& shape : layer.frozen) bytes += shape.Bytes();
  return bytes;
}

// The memory for the weights and two moments, the gradient tree's partial sums, the weights' rounded copies
// and the frozen weights. A tied weight that is borrowed from another stage comes on top.
inline std::uint64_t StateBytes(const Config& config, const LayerManifest& layer, Hardware hardware) {
  // A lane of one microbatch goes straight into its neighbour's sum.
  const auto lanes = static_cast<std::uint64_t>(LaneCount(config.batch));
  const int partial_sums =
      std::max(std::bit_width(lanes - 1), 1) + (std::cmp_greater(config.batch.microbatches, lanes) ? 1 : 0);
  return HeldBytes(layer) + layer.overhead_bytes +
         (layer.narrowed_count * (hardware == Hardware::kCpu ? 4 : 2)) +
         (sizeof(float) * partial_sums * (layer.ParameterCount() + layer.borrowed_count));
}

// The memory that one microbatch holds between its forward pass and its backward pass.
inline std::uint64_t ActivationBytes(const Config& config, const LayerManifest& layer, Hardware hardware) {
  const bool differs = hardware == Hardware::kAccelerator && layer.accelerator_activation_bytes > 0;
  return (differs ? layer.accelerator_activation_bytes : layer.activation_bytes) *
         config.batch.microbatch_size * config.model.context;
}

inline std::uint64_t ScratchBytes(const LayerManifest& layer, Hardware hardware) {
  const bool differs = hardware == Hardware::kAccelerator && layer.accelerator_scratch_bytes > 0;
  return differs ? layer.accelerator_scratch_bytes : layer.scratch_bytes;
}

// The host's memory for the sums that a replica has made, one for each whole subtree of its lanes, which it
// keeps in case the step is interrupted; for their slices on the way; for the others' slices; and for the
// total.
inline std::uint64_t ExchangeBytes(const Config& config, const LayerManifest& layer) {
  const std::int64_t replicas = config.placement.replicas;
  if (replicas == 1) return 0;
  const std::int64_t lanes = LaneCount(config.batch);
  const auto first_lane = [&](std::int64_t rank) {
    return static_cast<std::uint32_t>(((lanes * rank) + replicas - 1) / replicas);
  };
  int sums = 1;
  for (std::int64_t rank = 0; rank < replicas; ++rank)
    sums = std::max(sums, SubtreeCount(first_lane(rank), first_lane(rank + 1), lanes));
  return sizeof(float) * 2 * (sums + 1) * (layer.ParameterCount() + layer.borrowed_count);
}

// The host's memory for an island's shared weights, their momentum, its outer gradient, the mean of all, and
// its own weights while the shared ones are validated.
inline std::uint64_t OuterBytes(const Config& config, const LayerManifest& layer) {
  return config.islands.On() ? 5 * sizeof(float) * layer.ParameterCount() : 0;
}

// Each island has its own weights and moments, and all have the shared weights and their momentum.
inline std::uint64_t CheckpointBytes(const Config& config, std::int64_t parameters) {
  return sizeof(float) * parameters * ((3 * config.islands.count) + (config.islands.On() ? 2 : 0));
}

}  // namespace swarmflow::training
