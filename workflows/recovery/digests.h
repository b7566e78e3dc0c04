#pragma once

#include <map>
#include <ranges>
#include "training_sdk/model_layout.h"
#include "workflows/recovery/fault.h"

namespace swarmflow::training {

// Compares workers' digests of layers that must be equal on all of them.
class LayerDigests {
 public:
  // `copies` names what is compared, as in "the replicas".
  LayerDigests(ModelConfig model, std::string_view copies) : model_(std::move(model)), copies_(copies) {}

  // Throws RecoverableFailure if a layer has had another digest.
  void Add(const std::ranges::range auto& layers, const std::ranges::range auto& digests) {
    for (const auto& [layer, digest] : std::views::zip(layers, digests)) {
      if (digests_.try_emplace(layer, digest).first->second == digest) continue;
      throw RecoverableFailure(
          {Fault::Kind::kWrongWeights,
           std::format("{} of {} differ", copies_, LayerName(model_, static_cast<int>(layer)))});
    }
  }

 private:
  ModelConfig model_;
  std::string_view copies_;
  std::map<std::uint32_t, std::uint64_t> digests_;
};

}  // namespace swarmflow::training
