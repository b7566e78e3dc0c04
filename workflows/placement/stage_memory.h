#pragma once

#include <cstdint>
#include <vector>

#include "training_sdk/layer_costs.h"

namespace swarmflow::training {

// The memory that neighbouring layers [first, end) need on one sort of hardware.
class StageMemory {
 public:
  // config.placement.replicas must be the number of copies that there will be.
  StageMemory(const Config& config, const Manifest& model, Hardware hardware);

  // In the device's memory, with `window` microbatches in flight and `slots` passes at once.
  [[nodiscard]] std::uint64_t Needed(int first, int end, std::int64_t window, std::int64_t slots) const;
  // In an accelerator's host.
  [[nodiscard]] std::uint64_t NeededOnHost(int first, int end) const;

  // A stage can do without these: a checkpoint's copy of its layers, and what one microbatch keeps while its
  // weights' gradients are put off.
  [[nodiscard]] std::uint64_t Snapshot(int first, int end) const { return snapshot_[end] - snapshot_[first]; }
  [[nodiscard]] std::uint64_t Deferral(int first, int end) const;

 private:
  [[nodiscard]] int Layers() const { return static_cast<int>(scratch_.size()); }
  // What the stage host keeps beside the backend: messages, and the islands' outer state.
  [[nodiscard]] std::uint64_t HostsOwn(int first, int end) const;

  Hardware hardware_;
  bool stores_;
  bool long_lanes_;           // A lane has several microbatches.
  std::uint64_t kept_input_;  // Of one layer that is recomputed.
  std::uint64_t tied_;
  std::vector<std::uint64_t> scratch_;
  // Sums over the layers before each layer.
  std::vector<std::uint64_t> state_{0};
  std::vector<std::uint64_t> activations_{0};
  std::vector<std::uint64_t> on_host_{0};
  std::vector<std::uint64_t> snapshot_{0};
};

}  // namespace swarmflow::training
