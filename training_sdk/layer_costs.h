#pragma once

// What a layer of a manifest needs under a run's configuration.

#include <bit>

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

// The memory for the weights and two moments, the gradient tree's partial sums, and the copy that a
// checkpoint takes if the store is slower than a step. Frozen weights count once, and the largest also as the
// float32 copy that a product takes on a GPU.
inline std::uint64_t StateBytes(const Config& config, const LayerManifest& layer) {
  const int partial_sums = std::bit_width(static_cast<std::uint64_t>(LaneCount(config.batch)));
  std::int64_t frozen = 0;
  std::int64_t widened = 0;
  for (const ParameterShape& shape : layer.frozen) {
    frozen += shape.Bytes();
    if (shape.bfloat16) widened = std::max(widened, shape.Count());
  }
  return frozen + (sizeof(float) * (widened + (layer.ParameterCount() * (6 + partial_sums)) +
                                    (layer.borrowed_count * (3 + partial_sums))));
}

// The memory that one microbatch holds between its forward pass and its backward pass.
inline std::uint64_t ActivationBytes(const Config& config, const LayerManifest& layer) {
  return layer.activation_bytes * config.batch.microbatch_size * config.model.context;
}

}  // namespace swarmflow::training
