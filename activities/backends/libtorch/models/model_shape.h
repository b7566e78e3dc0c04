#pragma once

// What a model is made of, without its numbers. Its layers are embed, layers.0, ..., head.

#include <cstdint>
#include <string>
#include <vector>

#include "swarmflow/training/config.h"

namespace swarmflow::training {

// The standard deviation of a unit normal that is restricted to [-2, 2].
inline constexpr double kTruncatedDeviation = 0.87962566103423978;

struct ParameterShape {
  std::string name;  // In full, such as "layers.0.mlp.up.weight".
  std::vector<std::int64_t> sizes;
  // It starts as `mean`, plus `spread` times a unit normal that is restricted to [-2, 2].
  double spread = 0;
  double mean = 0;

  [[nodiscard]] std::int64_t Count() const;
};

inline int LayerCount(const ModelConfig& model) { return static_cast<int>(model.layers) + 2; }
std::string LayerName(const ModelConfig& model, int layer);
// "embed..layers.1", for layers [first, end).
std::string LayerNames(const ModelConfig& model, int first, int end);

// In the order in which gradient norms are added. Only its workers know a custom model's, so here it is taken
// for a GPT-2 of its sizes.
std::vector<ParameterShape> ParametersOf(const ModelConfig& model, int layer);

std::int64_t ParameterCount(const ModelConfig& model, int layer);
std::int64_t ParameterCount(const ModelConfig& model);

// An estimate of the time for one token, forward and backward, in multiplications.
double LayerCost(const Config& config, int layer);

// A step's microbatches form this many lanes of neighbours. Each lane's gradients are added in order,
// and the lanes are then joined in pairs, so the sum's rounding depends on nothing but the configuration.
inline std::int64_t LaneCount(const BatchConfig& batch) {
  return batch.microbatches < 8 ? batch.microbatches : 8;
}
// A lane's first microbatch.
inline std::int64_t LaneStart(const BatchConfig& batch, std::int64_t lane) {
  return ((lane * batch.microbatches) + LaneCount(batch) - 1) / LaneCount(batch);
}

// Estimates of a layer's memory: what it always holds, and what autograd holds for one microbatch.
std::uint64_t StateBytes(const Config& config, int layer);
std::uint64_t ActivationBytes(const Config& config, int layer);

}  // namespace swarmflow::training
