#pragma once

// How a model divides into layers, which are embed, layers.0, ..., head, and how a step divides into lanes.

#include <algorithm>
#include <cstdint>
#include <string>

#include "swarmflow/training/config.h"

namespace swarmflow::training {

inline int LayerCount(const ModelConfig& model) { return static_cast<int>(model.layers) + 2; }

inline std::string LayerName(const ModelConfig& model, int layer) {
  if (layer == 0) return "embed";
  return layer > model.layers ? "head" : "layers." + std::to_string(layer - 1);
}

// Names layers [first, end), as in "embed..layers.1".
inline std::string LayerNames(const ModelConfig& model, int first, int end) {
  return LayerName(model, first) + (end > first + 1 ? ".." + LayerName(model, end - 1) : "");
}

// A lane is a run of neighbouring microbatches. Each lane's gradients are added in order, and the lanes are
// then added in pairs, so the sum's rounding depends on nothing but the configuration.
inline std::int64_t LaneCount(const BatchConfig& batch) {
  return std::min<std::int64_t>(batch.microbatches, 8);
}

// A lane's first microbatch.
inline std::int64_t LaneStart(const BatchConfig& batch, std::int64_t lane) {
  return ((lane * batch.microbatches) + LaneCount(batch) - 1) / LaneCount(batch);
}

}  // namespace swarmflow::training
