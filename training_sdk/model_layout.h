#pragma once

// How a model divides into layers, which are embed, layers.0, ..., head, and how a step divides into lanes.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "swarmflow/training/config.h"

namespace swarmflow::training {

inline int LayerCount(const ModelConfig& model) { return static_cast<int>(model.layers) + 2; }

// As in "island 0 in paris".
inline std::string IslandName(std::int64_t island, const std::string& zone) {
  return "island " + std::to_string(island) + (zone.empty() ? "" : " in " + zone);
}

inline std::string LayerName(const ModelConfig& model, int layer) {
  if (layer == 0) return "embed";
  return layer > model.layers ? "head" : "layers." + std::to_string(layer - 1);
}

// Names layers [first, end), as in "embed..layers.1".
inline std::string LayerNames(const ModelConfig& model, int first, int end) {
  return LayerName(model, first) + (end > first + 1 ? ".." + LayerName(model, end - 1) : "");
}

inline constexpr int kMaxLanes = 64;

// A lane is a run of neighbouring microbatches. Each lane's gradients are added in order, and the lanes are
// then added in pairs, so the sum's rounding depends on nothing but the configuration.
inline std::int64_t LaneCount(const BatchConfig& batch) { return std::min(batch.microbatches, batch.lanes); }

// A lane's first microbatch.
inline std::int64_t LaneStart(const BatchConfig& batch, std::int64_t lane) {
  return ((lane * batch.microbatches) + LaneCount(batch) - 1) / LaneCount(batch);
}

// The microbatches of these lanes, in their order.
std::vector<std::uint32_t> MicrobatchesOf(const BatchConfig& batch, const auto& lanes) {
  std::vector<std::uint32_t> microbatches;
  for (const std::int64_t lane : lanes) {
    for (std::int64_t next = LaneStart(batch, lane); next < LaneStart(batch, lane + 1); ++next)
      microbatches.push_back(static_cast<std::uint32_t>(next));
  }
  return microbatches;
}

// Adds up all the sums that are siblings in the tree. Each is over the lanes from its `first` to before its
// `end`, and `sums` is a map by first lane.
void JoinSiblings(auto& sums, std::int64_t lanes, auto add_into) {
  const auto are_siblings = [lanes](const auto& left, const auto& right) {
    const std::int64_t size = left.second.end - left.first;
    return left.second.end == right.first && std::has_single_bit(static_cast<std::uint64_t>(size)) &&
           left.first % (2 * size) == 0 && right.second.end == std::min(left.first + (2 * size), lanes);
  };
  for (auto left = std::ranges::adjacent_find(sums, are_siblings); left != sums.end();
       left = std::ranges::adjacent_find(sums, are_siblings)) {
    const auto right = sums.extract(std::next(left));
    add_into(left->second, right.mapped());
    left->second.end = right.mapped().end;
  }
}

// Into how many sums the tree can add lanes [first, end) without the others.
inline int SubtreeCount(std::uint32_t first, std::uint32_t end, std::int64_t lanes) {
  int count = 0;
  for (; first < end; ++count) {
    std::uint32_t size = first == 0 ? std::bit_ceil(end) : 1U << std::countr_zero(first);
    while (first + size > end && end < lanes) size /= 2;
    first += size;
  }
  return count;
}

}  // namespace swarmflow::training
