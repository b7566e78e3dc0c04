#include "activities/backends/libtorch/models/pass.h"

#include <ATen/ATen.h>

#include <cmath>

#include "activities/backends/libtorch/device_copies.h"
#include "activities/backends/libtorch/models/kernels.h"
#include "activities/backends/processor.h"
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

at::Tensor RoundTo(Precision precision, const at::Tensor& x) {
  if (precision == Precision::kFloat32 || !x.defined()) return x;
  // Without instructions for it, a product in bfloat16 is many times slower than one in float32.
  static const bool native = ThisProcessor().flags.contains("avx512_bf16");
  return native || !x.is_cpu() ? x.to(at::kBFloat16) : x.to(at::kBFloat16).to(at::kFloat);
}

void LayerPass::Train(int layer, const Draw& draw, std::int64_t microbatch) {
  if (config_.model.dropout == 0) return;
  random_ = KeyedRandom(config_.seed, "dropout." + LayerName(config_.model, layer))
                .Branch(draw.step)
                .Branch(draw.number);
  first_sample_ = microbatch * config_.batch.microbatch_size;
}

at::Tensor LayerPass::Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const auto round = [&](const at::Tensor& each) { return RoundTo(config_.precision, each); };
  return round(FastLinear(round(x), round(weight), round(bias))).to(at::kFloat);
}

at::Tensor LayerPass::Attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  const auto round = [&](const at::Tensor& each) { return RoundTo(config_.precision, each); };
  // Named, because the order in which arguments are evaluated would decide the order of a sum.
  const at::Tensor q = round(query);
  const at::Tensor k = round(key);
  const at::Tensor v = round(value);
  if (!random_) return at::scaled_dot_product_attention(q, k, v, {}, 0, /*is_causal=*/true).to(at::kFloat);

  // The fused kernels would draw a mask of their own.
  const at::Tensor future =
      at::full({q.size(2), q.size(2)}, -INFINITY, query.options().requires_grad(false)).triu(1);
  const at::Tensor scores = at::matmul(q, k.transpose(2, 3)).to(at::kFloat) / std::sqrt(q.size(3));
  return at::matmul(round(Dropout((scores + future).softmax(-1))), v).to(at::kFloat);
}

at::Tensor LayerPass::Dropout(const at::Tensor& x) {
  if (!random_) return x;
  std::vector<std::uint32_t> keys;
  for (std::int64_t row = 0; row < x.size(0); ++row)
    keys.push_back(static_cast<std::uint32_t>(random_->Branch(first_sample_ + row).At(masks_)));
  ++masks_;
  const double rate = config_.model.dropout;
  const std::int64_t least_kept = static_cast<std::int64_t>(rate * 0x1p32) + INT32_MIN;
  const at::Tensor kept = Scramble(keys, x.numel() / x.size(0), x.device()).ge(least_kept).view(x.sizes());
  return x * kept.to(at::kFloat).mul_(1 / (1 - rate));
}

at::Tensor LayerPass::TiedWeight() {
  if (tied_weight_.defined()) return tied_weight_;
  throw std::invalid_argument("only the head has a tied weight, and only with model.tie_embeddings");
}

}  // namespace swarmflow::training
