#include "workflows/placement/stage_memory.h"

#include <algorithm>

namespace swarmflow::training {

StageMemory::StageMemory(const Config& config, const Manifest& model, Hardware hardware)
    : hardware_(hardware),
      stores_(!config.model.Inverts() && config.model.backward != BackwardMode::kRecompute),
      long_lanes_(config.batch.microbatches > LaneCount(config.batch)),
      kept_input_(config.model.backward == BackwardMode::kRecompute
                      ? sizeof(float) * config.model.width * config.model.context *
                            config.batch.microbatch_size
                      : 0),
      tied_(sizeof(float) * model.layers.back().borrowed_count) {
  for (const LayerManifest& layer : model.layers) {
    scratch_.push_back(ScratchBytes(layer, hardware));
    state_.push_back(state_.back() + StateBytes(config, layer, hardware));
    activations_.push_back(activations_.back() + ActivationBytes(config, layer, hardware));
    on_host_.push_back(on_host_.back() + ExchangeBytes(config, layer) + OuterBytes(config, layer));
    snapshot_.push_back(snapshot_.back() + SnapshotBytes(layer));
  }
}

std::uint64_t StageMemory::Needed(int first, int end, std::int64_t window, std::int64_t slots) const {
  const std::int64_t running = std::min(slots, window);
  // In the last stage, a microbatch goes backward as soon as it has gone forward.
  const std::int64_t in_flight = end == Layers() ? running : window;
  const auto activations = [&](int layer) { return activations_[layer + 1] - activations_[layer]; };
  // An inverted or recomputed layer holds its activations only while it goes backward.
  const auto passing = [&](int layer) { return scratch_[layer] + (stores_ ? 0 : activations(layer)); };
  const std::uint64_t kept =
      stores_ ? activations_[end] - activations_[first] : activations(0) + (kept_input_ * (end - first));
  // A head holds the tied weight itself, or the embedding holds the head's gradient of it.
  const bool shares_tied = (first == 0) != (end == Layers());
  // With many passes at once, gradients come out of turn, and cannot go into a sum until the earlier ones
  // have.
  const std::int64_t early_gradients = running <= 2 ? 0 : long_lanes_ ? running / 2 : 1;
  // Blocks are all alike.
  return state_[end] - state_[first] + (shares_tied ? tied_ : 0) + (in_flight * kept) +
         (early_gradients * Snapshot(first, end) / 3) +
         (running * std::max({passing(first), passing(std::min(first + 1, end - 1)), passing(end - 1)})) +
         (hardware_ == Hardware::kCpu ? HostsOwn(first, end) : 0);
}

std::uint64_t StageMemory::NeededOnHost(int first, int end) const {
  if (hardware_ == Hardware::kCpu) return 0;
  // Layers are saved and copied one at a time, through a pinned buffer for one of their tensors.
  const auto layer = [&](int index) { return Snapshot(index, index + 1); };
  return HostsOwn(first, end) +
         (std::max({layer(first), layer(std::min(first + 1, end - 1)), layer(end - 1)}) / 3 * 4);
}

std::uint64_t StageMemory::HostsOwn(int first, int end) const {
  return on_host_[end] - on_host_[first] + ((first == 0) != (end == Layers()) ? 2 * tied_ : 0);
}

std::uint64_t StageMemory::Deferral(int first, int end) const {
  return activations_[end] - activations_[first] + scratch_[end - 1];
}

}  // namespace swarmflow::training
