#include "activities/backends/libtorch/models/operations.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <cmath>
#include <numbers>

#include "activities/backends/libtorch/device_copies.h"
#include "activities/backends/libtorch/models/kernels.h"
#include "activities/backends/processor.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// In radians for each position.
float Frequency(const RopeConfig& rope, std::int64_t pair, std::int64_t head_size) {
  const double plain = std::pow(rope.base, -2 * static_cast<double>(pair) / static_cast<double>(head_size));
  const double turns = static_cast<double>(rope.context) * plain / (2 * std::numbers::pi);
  const double unscaled_share =
      std::clamp((turns - rope.low_factor) / (rope.high_factor - rope.low_factor), 0.0, 1.0);
  return static_cast<float>(plain * (unscaled_share + ((1 - unscaled_share) / rope.factor)));
}

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct ProjectedLoss : torch::autograd::Function<ProjectedLoss> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& targets, const at::Tensor& weights, Precision precision,
                            bool differentiates) {
    const auto round = [&](const at::Tensor& each) { return RoundTo(precision, each); };
    const at::Tensor inputs = round(x);
    const at::Tensor map = round(weight).to(inputs.scalar_type());
    at::Tensor loss = at::zeros({}, x.options());
    const at::Tensor dx = differentiates ? at::zeros_like(x) : at::Tensor();
    const at::Tensor dw = differentiates && weight.requires_grad() ? at::zeros_like(weight) : at::Tensor();
    for (std::int64_t first = 0; first < x.size(0); first += kLogitRows) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + kLogitRows); };
      const at::Tensor chosen = part(targets).unsqueeze(1);
      const at::Tensor scales = part(weights).unsqueeze(1);
      const at::Tensor logs = round(LinearProduct(part(inputs), map)).to(at::kFloat).log_softmax(1);
      loss -= (logs.gather(1, chosen) * scales).sum();
      if (!differentiates) continue;
      const at::Tensor dy = round(logs.exp_().scatter_add_(1, chosen, -at::ones_like(scales)).mul_(scales));
      part(dx).copy_(LinearProduct(dy, map.t()));
      if (dw.defined()) dw.add_(LinearWeightGradient(part(inputs), dy));
    }
    context->save_for_backward({dx, dw});
    return loss;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    variable_list found = context->get_saved_variables();
    for (at::Tensor& each : found) each = each.defined() ? each * gradients[0] : each;
    found.resize(6);
    return found;
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

}  // namespace

at::Tensor Lookup(const at::Tensor& table, const at::Tensor& indices) {
  return at::embedding(table, indices).to(at::kFloat);
}

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return at::layer_norm(x, x.size(-1), weight, bias, 1e-5);
}

at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  return x * (x.square().mean(-1, /*keepdim=*/true) + epsilon).rsqrt() * weight;
}

at::Tensor GatedSilu(const at::Tensor& gate, const at::Tensor& x) { return at::silu(gate) * x; }

Rotation::Rotation(const RopeConfig& rope, std::int64_t head_size, const at::Tensor& positions) {
  std::vector<float> frequencies(head_size / 2);
  for (std::int64_t pair = 0; pair < head_size / 2; ++pair)
    frequencies[pair] = Frequency(rope, pair, head_size);
  const at::Tensor angles = positions.to(at::kFloat).unsqueeze(1).unsqueeze(-1) *
                            UploadValues(frequencies, {head_size / 2}, positions.device());
  cos = angles.cos();
  sin = angles.sin();
}

at::Tensor Rotation::Apply(const at::Tensor& x) const {
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  // Named, because the order in which operands are evaluated would decide the order of the gradient's sum.
  const at::Tensor first_cos = halves[0] * cos;
  const at::Tensor first_sin = halves[0] * sin;
  const at::Tensor second_cos = halves[1] * cos;
  const at::Tensor second_sin = halves[1] * sin;
  return at::cat({first_cos - second_sin, second_cos + first_sin}, -1);
}

at::Tensor Attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const at::Tensor& allowed) {
  const auto mask = allowed.defined() ? std::optional(allowed) : std::nullopt;
  return at::scaled_dot_product_attention(query, key, value, mask, 0, /*is_causal=*/!mask);
}

at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights) {
  if (!weights.defined()) return at::cross_entropy_loss(logits, targets);
  return (at::cross_entropy_loss(logits, targets, {}, at::Reduction::None) * weights).sum();
}

at::Tensor RoundTo(Precision precision, const at::Tensor& x) {
  if (precision == Precision::kFloat32 || !x.defined()) return x;
  // Without instructions for it, a product in bfloat16 is many times slower than one in float32.
  static const bool native = ThisProcessor().flags.contains("avx512_bf16");
  return native || !x.is_cpu() ? x.to(at::kBFloat16) : x.to(at::kBFloat16).to(at::kFloat);
}

at::Tensor Linear(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias) {
  const auto round = [&](const at::Tensor& each) { return RoundTo(precision, each); };
  const at::Tensor input = round(x);
  const at::Tensor map = weight.scalar_type() == at::kBFloat16 ? weight : round(weight);
  const at::Tensor offset = round(bias);
  const bool frozen = !weight.requires_grad() && !(bias.defined() && bias.requires_grad()) &&
                      weight.dim() == 2 && weight.is_contiguous() && x.dim() > 1;
  return round((frozen ? FrozenLinear : FastLinear)(input, map, offset)).to(at::kFloat);
}

at::Tensor ProjectedCrossEntropy(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& targets, const at::Tensor& weights) {
  return ProjectedLoss::apply(x, weight, targets, weights, precision, at::GradMode::is_enabled());
}

}  // namespace swarmflow::training
