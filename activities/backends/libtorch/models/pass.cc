#include "activities/backends/libtorch/models/pass.h"

#include <ATen/ATen.h>

#include <cmath>

#include "activities/backends/libtorch/device_copies.h"
#include "activities/backends/libtorch/models/operations.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

// Evenly spread int32s, `count` for each key, by the mixing steps of MurmurHash3. Whole numbers come out the
// same on every device, which no library's generator does.
at::Tensor Scramble(const std::vector<std::uint32_t>& keys, std::int64_t count, at::Device device) {
  std::string_view bytes(reinterpret_cast<const char*>(keys.data()), sizeof(std::uint32_t) * keys.size());
  const auto as_signed = [](std::uint32_t value) { return static_cast<std::int32_t>(value); };
  const at::Tensor places = at::arange(count, at::dtype(at::kInt).device(device)).mul_(as_signed(0x9e3779b9));
  at::Tensor bits = places.bitwise_xor(Upload(bytes, {std::ssize(keys), 1}, at::kInt, device));
  for (const auto& [shift, factor] : {std::pair(16, 0x85ebca6bU), std::pair(13, 0xc2b2ae35U)})
    bits.bitwise_xor_(bits.bitwise_right_shift(shift).bitwise_and_((1 << (32 - shift)) - 1))
        .mul_(as_signed(factor));
  return bits;
}

}  // namespace

DeviceBatch::DeviceBatch(const TokenBatch& batch, at::Device device) {
  if (batch.tokens.empty()) return;
  const std::int64_t time = batch.Time(0);
  const at::Tensor tokens = UploadValues(batch.tokens, {batch.rows, time + 1}, device);
  inputs = tokens.narrow(1, 0, time).contiguous();
  targets = tokens.narrow(1, 1, time).contiguous();
  if (!batch.positions.empty()) positions = UploadValues(batch.positions, {batch.rows, time}, device);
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

at::Tensor LayerPass::Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return training::Linear(config_.precision, x, weight, bias);
}

at::Tensor LayerPass::Project(const Affine& map, const at::Tensor& x) {
  at::Tensor y = Linear(x, map.weight, map.bias);
  if (!map.down.defined()) return y;
  const at::Tensor narrow = Linear(Drop(x, config_.lora.dropout), map.down, {});
  return y.add(Linear(narrow, map.up, {}), config_.lora.Scale());
}

at::Tensor LayerPass::Positions(const at::Tensor& x) {
  if (batch_.positions.defined()) return batch_.positions;
  return at::arange(earlier_, earlier_ + x.size(1), at::dtype(at::kLong).device(x.device())).unsqueeze(0);
}

at::Tensor LayerPass::AllowedKeys(const at::Tensor& query, bool always) const {
  const std::int64_t end = earlier_ + query.size(2);
  const std::int64_t window = config_.model.sliding_window;
  const bool slides = window > 0 && window < end;
  if (!always && !slides && earlier_ == 0 && !batch_.positions.defined()) return {};
  const at::Tensor places = at::arange(end, at::dtype(at::kLong).device(query.device()));
  const at::Tensor distance = places.slice(0, earlier_).unsqueeze(1) - places;
  at::Tensor allowed = distance.ge(0);
  if (slides) allowed = allowed.logical_and(distance.lt(window));
  if (batch_.positions.defined())
    allowed = allowed.logical_and(distance.le(batch_.positions.unsqueeze(1).unsqueeze(-1)));
  return allowed;
}

at::Tensor LayerPass::Attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  const auto round = [&](const at::Tensor& each) { return RoundTo(config_.precision, each); };
  // Named, because the order in which arguments are evaluated would decide the order of a sum.
  const at::Tensor q = round(query);
  at::Tensor k = round(key);
  at::Tensor v = round(value);
  if (cache_ != nullptr) {
    k = cache_->key = earlier_ == 0 ? k : at::cat({cache_->key, k}, 2);
    v = cache_->value = earlier_ == 0 ? v : at::cat({cache_->value, v}, 2);
  }
  if (const std::int64_t group = q.size(1) / k.size(1); group > 1) {
    const auto repeat = [&](const at::Tensor& each) {
      return each.unsqueeze(2).expand({-1, -1, group, -1, -1}).flatten(1, 2);
    };
    k = repeat(k);
    v = repeat(v);
  }
  const bool drops = random_ && config_.model.dropout > 0;
  const at::Tensor allowed = AllowedKeys(q, /*always=*/drops);
  if (!drops) return Attention(q, k, v, allowed).to(at::kFloat);

  // The fused kernels would draw a mask of their own.
  const at::Tensor hidden = at::zeros(allowed.sizes(), query.options().requires_grad(false))
                                .masked_fill_(allowed.logical_not(), -INFINITY);
  const at::Tensor scores = at::matmul(q, k.transpose(2, 3)).to(at::kFloat) / std::sqrt(q.size(3));
  return at::matmul(round(Dropout((scores + hidden).softmax(-1))), v).to(at::kFloat);
}

at::Tensor LayerPass::LossOfLogits(const at::Tensor& logits) const {
  return CrossEntropy(logits.flatten(0, 1), batch_.targets.flatten(),
                      HasWeights() ? batch_.weights.flatten() : at::Tensor());
}

at::Tensor LayerPass::LossOfProjection(const at::Tensor& x, const at::Tensor& weight) const {
  const auto counted = [&](const at::Tensor& each) {
    return HasWeights() ? each.flatten(0, 1).index_select(0, batch_.counted) : each.flatten(0, 1);
  };
  const std::int64_t count = batch_.targets.numel();
  const at::Tensor weights = HasWeights() ? counted(batch_.weights)
                                          : at::full({count}, 1 / static_cast<double>(count),
                                                     at::dtype(at::kFloat).device(x.device()));
  return ProjectedCrossEntropy(config_.precision, counted(x), weight, counted(batch_.targets), weights);
}

at::Tensor LayerPass::Drop(const at::Tensor& x, double rate) {
  if (!random_ || rate == 0) return x;
  std::vector<std::uint32_t> keys;
  for (std::int64_t row = 0; row < x.size(0); ++row)
    keys.push_back(static_cast<std::uint32_t>(random_->Branch(first_sample_ + row).At(masks_)));
  ++masks_;
  const std::int64_t least_kept = static_cast<std::int64_t>(rate * 0x1p32) + INT32_MIN;
  const at::Tensor kept = Scramble(keys, x.numel() / x.size(0), x.device()).ge(least_kept).view(x.sizes());
  return x * kept.to(at::kFloat).mul_(1 / (1 - rate));
}

at::Tensor LayerPass::TiedWeight() {
  if (tied_weight_.defined()) return tied_weight_;
  throw std::invalid_argument("only the head has a tied weight, and only with model.tie_embeddings");
}

}  // namespace swarmflow::training
