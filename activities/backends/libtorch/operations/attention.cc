// Attention, and rotary positions.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <cmath>
#include <numbers>

#include "activities/backends/libtorch/operations/operands.h"
#include "training_sdk/portable_math.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// In radians for each position.
float Frequency(const RopeConfig& rope, std::int64_t pair, std::int64_t head_size) {
  const double plain = portable::Exp(-2 * static_cast<double>(pair) / static_cast<double>(head_size) *
                                     portable::Log(rope.base));
  const double turns = static_cast<double>(rope.context) * plain / (2 * std::numbers::pi);
  const double unscaled_share =
      std::clamp((turns - rope.low_factor) / (rope.high_factor - rope.low_factor), 0.0, 1.0);
  return static_cast<float>(plain * (unscaled_share + ((1 - unscaled_share) / rope.factor)));
}

at::Tensor RotateOnCpu(const at::Tensor& x, const at::Tensor& angles, bool backward) {
  at::Tensor y = at::empty(x.sizes(), x.options());
  cpu::Rotate({x.size(0) * x.size(1), x.size(2), x.size(3), Data(x), Data(angles), backward, Data(y)});
  return y;
}

at::Tensor WithNeighbouringChannels(const at::Tensor& x) {
  return x.stride(3) == 1 ? x : x.clone(at::MemoryFormat::Contiguous);
}

cpu::Heads HeadsOf(const at::Tensor& x) { return {Data(x), x.stride(0), x.stride(1), x.stride(2)}; }

// Time comes before the heads in memory, as the linear maps on both sides have it.
at::Tensor EmptyHeads(const at::Tensor& like, std::int64_t size) {
  return at::empty_strided({like.size(0), like.size(1), like.size(2), size},
                           {like.size(2) * like.size(1) * size, size, like.size(1) * size, 1}, at::kFloat);
}

cpu::Attention CpuAttention(const variable_list& inputs, const at::Tensor& out,
                            const AttentionOptions& options) {
  const auto& [query, key, value] = std::tie(inputs[0], inputs[1], inputs[2]);
  return {.batch = query.size(0),
          .key_heads = key.size(1),
          .group = query.size(1) / key.size(1),
          .queries = query.size(2),
          .keys = key.size(2),
          .key_size = key.size(3),
          .value_size = value.size(3),
          .query = HeadsOf(query),
          .key = HeadsOf(key),
          .value = HeadsOf(value),
          .out = HeadsOf(out),
          .window = options.window,
          .positions = options.positions.defined() ? options.positions.data_ptr<std::int64_t>() : nullptr,
          .dropout = CpuDropout(options.dropout)};
}

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct RotateFunction : torch::autograd::Function<RotateFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& angles) {
    context->save_for_backward({angles});
    return RotateOnCpu(x, angles, /*backward=*/false);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {RotateOnCpu(gradients[0].contiguous(), context->get_saved_variables()[0], /*backward=*/true), {}};
  }
};

struct AttentionFunction : torch::autograd::Function<AttentionFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& query, const at::Tensor& key,
                            const at::Tensor& value, const AttentionOptions& options) {
    context->save_for_backward({query, key, value});
    Keep(context, options);
    at::Tensor out = EmptyHeads(query, value.size(3));
    cpu::Attend(CpuAttention({query, key, value}, out, options));
    return out;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    if (at::GradMode::is_enabled()) throw std::invalid_argument("attention cannot be differentiated twice");
    const variable_list inputs = context->get_saved_variables();
    variable_list found;
    for (const at::Tensor& input : inputs) found.push_back(EmptyHeads(input, input.size(3)));
    cpu::AttendBackward(
        CpuAttention(inputs, WithNeighbouringChannels(gradients[0]), Kept<AttentionOptions>(context)),
        {HeadsOf(found[0]), HeadsOf(found[1]), HeadsOf(found[2])});
    found.emplace_back();
    return found;
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

// Which keys each query sees. Undefined if that is simply all up to its own.
at::Tensor AllowedKeys(const at::Tensor& query, std::int64_t keys, const AttentionOptions& options) {
  const bool slides = options.window > 0 && options.window < keys;
  if (!slides && keys == query.size(2) && !options.positions.defined()) return {};
  const at::Tensor places = at::arange(keys, at::dtype(at::kLong).device(query.device()));
  const at::Tensor distance = places.slice(0, keys - query.size(2)).unsqueeze(1) - places;
  at::Tensor allowed = distance.ge(0);
  if (slides) allowed = allowed.logical_and(distance.lt(options.window));
  if (options.positions.defined())
    allowed = allowed.logical_and(distance.le(options.positions.unsqueeze(1).unsqueeze(-1)));
  return allowed;
}

double RateOf(const DropoutMask& mask) { return mask.keys.empty() ? 0 : mask.rate; }

// Some GPUs cannot go backward through larger heads.
bool FitsFlashAttention(const at::Tensor& query, const at::Tensor& value, const AttentionOptions& options) {
  return KernelsOf(query.device()) == KernelSet::kLibTorchWithFlashAttention &&
         query.scalar_type() == at::kBFloat16 && query.size(3) % 8 == 0 && query.size(3) <= 128 &&
         value.size(3) == query.size(3) && options.positions.defined() == options.boundaries.defined();
}

// It takes grouped heads, a window and packed examples as they are, with no mask.
at::Tensor FlashAttention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          const AttentionOptions& options) {
  const bool packed = options.boundaries.defined();
  const auto by_time = [&](const at::Tensor& each) {
    const at::Tensor arranged = WithNeighbouringChannels(each).transpose(1, 2);
    return packed ? arranged.flatten(0, 1) : arranged;
  };
  const auto [q, k, v] = std::array{by_time(query), by_time(key), by_time(value)};
  const auto boundaries = packed ? std::optional(options.boundaries) : std::nullopt;
  const bool slides = options.window > 0 && options.window < key.size(2);
  const auto lock = SeedGenerator(query.device(), options.dropout);
  const at::Tensor out = std::get<0>(at::_flash_attention_forward(
      q, k, v, boundaries, boundaries, query.size(2), key.size(2), RateOf(options.dropout),
      /*is_causal=*/true,
      /*return_debug_mask=*/false, /*scale=*/std::optional<double>(),
      /*window_size_left=*/slides ? std::optional(options.window - 1) : std::nullopt,
      /*window_size_right=*/slides ? std::optional<std::int64_t>(0) : std::nullopt));
  return (packed ? out.unflatten(0, {query.size(0), -1}) : out).transpose(1, 2);
}

}  // namespace

at::Tensor RotaryAngles(const RopeConfig& rope, std::int64_t positions, std::int64_t size) {
  at::Tensor angles = at::empty({positions, size}, at::kFloat);
  const std::span<float> values = Values(angles);
  for (std::int64_t pair = 0; pair < size / 2; ++pair) {
    const float frequency = Frequency(rope, pair, size);
    for (std::int64_t position = 0; position < positions; ++position) {
      const auto [sine, cosine] = portable::SinCos(static_cast<float>(position) * frequency);
      values[(position * size) + pair] = static_cast<float>(cosine);
      values[(position * size) + (size / 2) + pair] = static_cast<float>(sine);
    }
  }
  return angles;
}

at::Tensor Rotate(const at::Tensor& x, const at::Tensor& angles) {
  if (IsCpuFloat(x)) return RotateFunction::apply(x.contiguous(), angles.contiguous());
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  const std::vector<at::Tensor> factors = angles.unsqueeze(2).chunk(2, -1);
  // Named, because the order in which operands are evaluated would decide the order of the gradient's sum.
  const at::Tensor first_cos = halves[0] * factors[0];
  const at::Tensor first_sin = halves[0] * factors[1];
  const at::Tensor second_cos = halves[1] * factors[0];
  const at::Tensor second_sin = halves[1] * factors[1];
  return at::cat({first_cos - second_sin, second_cos + first_sin}, -1);
}

at::Tensor Attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options) {
  const bool fits = query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && key.numel() > 0 &&
                    key.sizes().slice(0, 3) == value.sizes().slice(0, 3) && key.size(0) == query.size(0) &&
                    query.size(1) % key.size(1) == 0 && key.size(2) >= query.size(2) &&
                    key.size(3) == query.size(3);
  if (!fits)
    throw std::invalid_argument(
        c10::str("attention takes [batch, heads, time, size], and cannot match queries of ", query.sizes(),
                 " with keys of ", key.sizes(), " and values of ", value.sizes()));
  if (options.positions.defined() && !options.positions.sizes().equals({query.size(0), query.size(2)}))
    throw std::invalid_argument(
        "with packed examples, attention needs one query for each of the batch's tokens");
  const auto in_order = [&](const auto& prepare) {
    return std::array{prepare(query), prepare(key), prepare(value)};
  };
  if (IsCpuFloat(query)) {
    const auto [q, k, v] = in_order(WithNeighbouringChannels);
    return AttentionFunction::apply(q, k, v, options);
  }
  if (FitsFlashAttention(query, value, options)) return FlashAttention(query, key, value, options);
  const auto [q, k, v] = in_order([&](const at::Tensor& each) {
    return each.unsqueeze(2).expand({-1, -1, query.size(1) / each.size(1), -1, -1}).flatten(1, 2);
  });
  const at::Tensor allowed = AllowedKeys(q, k.size(2), options);
  const auto lock = SeedGenerator(query.device(), options.dropout);
  return at::scaled_dot_product_attention(q, k, v, allowed.defined() ? std::optional(allowed) : std::nullopt,
                                          RateOf(options.dropout), /*is_causal=*/!allowed.defined());
}

}  // namespace swarmflow::training
