#pragma once

#include <optional>

#include "activities/backends/libtorch/operations/weight_casts.h"
#include "activities/backends/values.h"
#include "swarmflow/model.h"

namespace swarmflow::training {

// A linear map's weights, or a norm's. Any but the first may be undefined.
struct Affine {
  at::Tensor weight;
  at::Tensor bias;
  // With LoRA, the map adds a multiple of `up` times `down` times its input.
  at::Tensor down;
  at::Tensor up;
};

// A TokenBatch on a device. Each is [rows, time], and undefined where the batch has none.
struct DeviceBatch {
  DeviceBatch() = default;
  DeviceBatch(const TokenBatch& batch, at::Device device);

  at::Tensor inputs;
  at::Tensor targets;
  at::Tensor weights;
  at::Tensor positions;
  at::Tensor boundaries;  // As in AttentionOptions.
  at::Tensor counted;     // Where the weights are not 0, as indices into all of them.
};

// What one layer's attention has seen of a text that is being generated.
struct KeyValueCache {
  at::Tensor key;
  at::Tensor value;
};

// One microbatch's way forward through one layer.
class LayerPass final : public models::Pass {
 public:
  // Without dropout.
  explicit LayerPass(const Config& config, at::Tensor tied_weight = {}, DeviceBatch batch = {},
                     WeightCasts* casts = nullptr)
      : config_(config), tied_weight_(std::move(tied_weight)), batch_(std::move(batch)), casts_(casts) {}

  // Turns dropout on. docs/internals/backends.md says how the masks follow from these.
  void Train(int layer, const Draw& draw, std::int64_t microbatch);
  // The inputs follow `earlier` tokens, whose keys and values are in the cache. Attend adds theirs.
  void Continue(KeyValueCache& cache, std::int64_t earlier);

  at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) override {
    return Project({weight, bias}, x).to(at::kFloat);
  }
  // Keys and values may have fewer heads, each for a group of the queries' heads.
  at::Tensor Attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) override {
    return AttendCompactly(query, key, value).to(at::kFloat);
  }
  at::Tensor Dropout(const at::Tensor& x) override {
    return training::Dropout(x, NextMask(x, config_.model.dropout));
  }
  at::Tensor TiedWeight() override;
  at::Tensor Positions(const at::Tensor& x) override;

  // These are for the built-in models. On a GPU, their results stay in the run's precision.
  [[nodiscard]] at::Tensor Compact(const at::Tensor& x) const {
    return training::Compact(config_.precision, x);
  }
  [[nodiscard]] at::Tensor Rounded(const at::Tensor& weight) const {
    return WeightCasts::Rounded(casts_, config_.precision, weight);
  }
  // A linear map, with its adapter if it has one.
  at::Tensor Project(const Affine& map, const at::Tensor& x);
  at::Tensor AttendCompactly(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value);

  // The batch's loss, from the logits, or from what the output map would turn into them.
  [[nodiscard]] at::Tensor LossOfLogits(const at::Tensor& logits) const;
  [[nodiscard]] at::Tensor LossOfProjection(const at::Tensor& x, const at::Tensor& weight) const;
  [[nodiscard]] bool HasWeights() const { return batch_.weights.defined(); }

 private:
  DropoutMask NextMask(const at::Tensor& x, double rate);
  [[nodiscard]] at::Tensor TargetWeights() const;

  const Config& config_;
  at::Tensor tied_weight_;
  DeviceBatch batch_;
  WeightCasts* casts_;
  std::optional<KeyedRandom> random_;
  std::int64_t first_sample_ = 0;
  std::uint64_t masks_ = 0;
  KeyValueCache* cache_ = nullptr;
  std::int64_t earlier_ = 0;
};

}  // namespace swarmflow::training
