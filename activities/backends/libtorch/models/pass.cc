#include "activities/backends/libtorch/models/pass.h"

#include <ATen/ATen.h>

#include "activities/backends/libtorch/device_copies.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

// Each token of padding is an example of its own, and FlashAttention takes memory for each example. Nothing
// depends on what such a token sees, so a run of them counts as one.
std::vector<std::int32_t> BoundariesOf(const TokenBatch& batch, std::int64_t time) {
  const auto count = static_cast<std::int32_t>(batch.positions.size());
  const auto is_padding = [&](std::int32_t i) {
    return batch.positions[i] == 0 && (i + 1 == count || batch.positions[i + 1] == 0) &&
           !batch.weights.empty() && batch.weights[i] == 0;
  };
  std::vector<std::int32_t> boundaries;
  for (std::int32_t i = 0; i < count; ++i) {
    if (i % time == 0 || (batch.positions[i] == 0 && !is_padding(i))) boundaries.push_back(i);
  }
  boundaries.push_back(count);
  return boundaries;
}

}  // namespace

DeviceBatch::DeviceBatch(const TokenBatch& batch, at::Device device) {
  if (batch.tokens.empty()) return;
  const std::int64_t time = batch.Time(0);
  const at::Tensor tokens = UploadValues(batch.tokens, {batch.rows, time + 1}, device);
  inputs = tokens.narrow(1, 0, time).contiguous();
  targets = tokens.narrow(1, 1, time).contiguous();
  if (!batch.positions.empty()) {
    positions = UploadValues(batch.positions, {batch.rows, time}, device);
    const std::vector<std::int32_t> starts = BoundariesOf(batch, time);
    boundaries = UploadValues(starts, {std::ssize(starts)}, device);
  }
  if (batch.weights.empty()) return;
  weights = UploadValues(batch.weights, {batch.rows, time}, device);
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < std::ssize(batch.weights); ++i) {
    if (batch.weights[i] != 0) places.push_back(i);
  }
  counted =
      places.empty() ? at::empty({0}, targets.options()) : UploadValues(places, {std::ssize(places)}, device);
}

void LayerPass::Train(int layer, const Draw& draw, std::int64_t microbatch) {
  if (config_.model.dropout == 0 && config_.lora.dropout == 0) return;
  random_ = KeyedRandom(config_.seed, "dropout." + LayerName(config_.model, layer))
                .Branch(draw.step)
                .Branch(draw.number);
  first_sample_ = microbatch * config_.batch.microbatch_size;
}

void LayerPass::Continue(KeyValueCache& cache, std::int64_t earlier) {
  cache_ = &cache;
  earlier_ = earlier;
}

at::Tensor LayerPass::Project(const Affine& map, const at::Tensor& x) {
  const auto linear = [&](const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
    return training::Linear(config_.precision, input, Rounded(weight), bias);
  };
  at::Tensor y = linear(x, map.weight, map.bias);
  if (!map.down.defined()) return y;
  const at::Tensor narrow = linear(training::Dropout(x, NextMask(x, config_.lora.dropout)), map.down, {});
  return y + linear(narrow * config_.lora.Scale(), map.up, {});
}

at::Tensor LayerPass::Positions(const at::Tensor& x) {
  if (batch_.positions.defined()) return batch_.positions;
  return at::arange(earlier_, earlier_ + x.size(1), at::dtype(at::kLong).device(x.device())).unsqueeze(0);
}

at::Tensor LayerPass::AttendCompactly(const at::Tensor& query, const at::Tensor& key,
                                      const at::Tensor& value) {
  const auto round = [&](const at::Tensor& each) { return RoundTo(config_.precision, each); };
  // Named, because the order in which arguments are evaluated would decide the order of a sum.
  const at::Tensor q = round(query);
  at::Tensor k = round(key);
  at::Tensor v = round(value);
  if (cache_ != nullptr) {
    k = cache_->key = earlier_ == 0 ? k : at::cat({cache_->key, k}, 2);
    v = cache_->value = earlier_ == 0 ? v : at::cat({cache_->value, v}, 2);
  }
  return Attention(q, k, v,
                   {config_.model.sliding_window, batch_.positions, NextMask(q, config_.model.dropout),
                    batch_.boundaries});
}

at::Tensor LayerPass::TargetWeights() const {
  if (HasWeights()) return batch_.weights.flatten();
  const std::int64_t count = batch_.targets.numel();
  return at::full({count}, 1 / static_cast<double>(count),
                  at::dtype(at::kFloat).device(batch_.targets.device()));
}

at::Tensor LayerPass::LossOfLogits(const at::Tensor& logits) const {
  return CrossEntropy(logits.flatten(0, 1), batch_.targets.flatten(), TargetWeights());
}

at::Tensor LayerPass::LossOfProjection(const at::Tensor& x, const at::Tensor& weight) const {
  const auto counted = [&](const at::Tensor& each) {
    return HasWeights() ? each.index_select(0, batch_.counted) : each;
  };
  const at::Tensor inputs = HasWeights() ? Lookup(x.flatten(0, 1), batch_.counted) : x.flatten(0, 1);
  return ProjectedCrossEntropy(config_.precision, inputs, weight, Rounded(weight),
                               counted(batch_.targets.flatten()), counted(TargetWeights()));
}

DropoutMask LayerPass::NextMask(const at::Tensor& x, double rate) {
  DropoutMask mask{.rate = rate};
  if (!random_ || rate == 0) return mask;
  for (std::int64_t row = 0; row < x.size(0); ++row)
    mask.keys.push_back(static_cast<std::uint32_t>(random_->Branch(first_sample_ + row).At(masks_)));
  ++masks_;
  return mask;
}

at::Tensor LayerPass::TiedWeight() {
  if (tied_weight_.defined()) return tied_weight_;
  throw std::invalid_argument("only the head has a tied weight, and only with model.tie_embeddings");
}

}  // namespace swarmflow::training
