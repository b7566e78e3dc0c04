#include "activities/backends/libtorch/models/kernels.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include <bit>
#include <numbers>

#include "activities/backends/libtorch/models/parameter_gradients.h"
#include "activities/backends/processor.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Below these, oneDNN's set-up and its copy of a transposed operand cost more than it saves.
constexpr std::int64_t kLeastMultiplications = 1 << 20;
constexpr std::int64_t kLeastWeights = 1 << 14;

bool IsCpuFloat(const at::Tensor& x) { return x.is_cpu() && x.scalar_type() == at::kFloat; }

const std::optional<c10::OperatorHandle>& OneDnnLinear() {
  static const std::optional<c10::OperatorHandle> handle =
      c10::Dispatcher::singleton().findSchema({"mkldnn::_linear_pointwise", ""});
  return handle;
}

// x times the transposed weight. It reads the weight in either order, and copies an x that is not contiguous.
at::Tensor OneDnnProduct(const at::Tensor& x, const at::Tensor& weight,
                         const std::optional<at::Tensor>& bias = {}) {
  torch::jit::Stack stack = {x, weight, bias, "none", c10::List<std::optional<at::Scalar>>(), ""};
  OneDnnLinear()->callBoxed(stack);
  return std::move(stack.front()).toTensor();
}

bool SuitsOneDnn(const at::Tensor& x, std::int64_t outputs) {
  return IsCpuFloat(x) && x.numel() * outputs >= kLeastMultiplications && PrefersOneDnn() && OneDnnLinear();
}

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    context->save_for_backward({x, weight, bias.value_or(at::Tensor())});
    return LinearProduct(x, weight, bias);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& weight = saved[1];
    const at::Tensor x = saved[0].view({-1, weight.size(1)});
    const at::Tensor dy = gradients[0].contiguous().view({-1, weight.size(0)});
    const at::Tensor bias_gradient = saved[2].defined() ? dy.sum(0) : at::Tensor();
    // A layer that differentiates within its own forward pass needs a graph of this too.
    if (at::GradMode::is_enabled())
      return {dy.mm(weight).view(saved[0].sizes()), dy.t().mm(x), bias_gradient};
    return {LinearProduct(dy, weight.t()).view(saved[0].sizes()),
            ParameterGradients::Defer(weight, x, dy) ? at::Tensor() : LinearWeightGradient(x, dy),
            bias_gradient};
  }
};

struct FrozenFunction : torch::autograd::Function<FrozenFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    context->save_for_backward({weight});
    return LinearProduct(x, weight.to(x.scalar_type()), bias);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const at::Tensor dy = gradients[0].contiguous();
    return {LinearProduct(dy, context->get_saved_variables()[0].to(dy.scalar_type()).t()), {}, {}};
  }
};

// The tanh form of GELU is x / (1 + exp(-x (a + b x^2))).
constexpr float kGeluA = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float kGeluB = 0.044715F * kGeluA;

// Within 2e-7, as 2^n times a series for the rest, so that a loop over it can be vectorized. NaN stays NaN.
[[gnu::always_inline]] inline float GeluGate(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the lowest bits.
  float power = -x * (kGeluA + (kGeluB * x * x));
  power = power < -30 ? -30 : power;
  power = power > 30 ? 30 : power;  // Beyond it, the gate would bring subnormal numbers, which are slow.
  const float shifted = (power * std::numbers::log2e_v<float>)+kRounder;
  const float whole = shifted - kRounder;
  constexpr float kShortLn2 = 355.0F / 512;  // Its product with a whole number is exact.
  const float rest =
      power - (whole * kShortLn2) + (whole * static_cast<float>(kShortLn2 - std::numbers::ln2));
  float series = 1.0F / 720;
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = (series * rest) + term;
  const auto scale = std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127) << 23);
  return power >= 30 ? 0 : 1 / (1 + (series * scale));
}

[[gnu::target_clones("avx512f", "avx2", "default")]] void GeluValues(const float* x, float* __restrict y,
                                                                     std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = x[i] * GeluGate(x[i]);
}

[[gnu::target_clones("avx512f", "avx2", "default")]] void GeluGradients(const float* x, const float* dy,
                                                                        float* __restrict dx,
                                                                        std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const float gate = GeluGate(x[i]);
    dx[i] = dy[i] * (gate + (x[i] * gate * (1 - gate) * (kGeluA + (3 * kGeluB * x[i] * x[i]))));
  }
}

struct GeluFunction : torch::autograd::Function<GeluFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    at::Tensor y = at::empty_like(x);
    GeluValues(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const at::Tensor x = context->get_saved_variables()[0];
    const at::Tensor dy = gradients[0].contiguous();
    const at::Tensor dx = at::empty_like(x);
    GeluGradients(x.data_ptr<float>(), dy.data_ptr<float>(), dx.data_ptr<float>(), x.numel());
    return {dx};
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

}  // namespace

bool& PrefersOneDnn() {
  static bool prefers = ThisProcessor().vendor == "AuthenticAMD" && ThisProcessor().flags.contains("avx512f");
  return prefers;
}

at::Tensor LinearProduct(const at::Tensor& x, const at::Tensor& weight,
                         const std::optional<at::Tensor>& bias) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return SuitsOneDnn(x, weight.size(0)) ? OneDnnProduct(x, weight, bias) : at::linear(x, weight, bias);
}

at::Tensor FrozenLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return FrozenFunction::apply(x.contiguous(), weight, bias.defined() ? std::optional(bias) : std::nullopt);
}

at::Tensor FastLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const bool fits = weight.dim() == 2 && x.dim() >= 2 && x.size(-1) == weight.size(1) && x.numel() > 0 &&
                    IsCpuFloat(x) && IsCpuFloat(weight) && weight.is_contiguous() &&
                    (!bias.defined() || (IsCpuFloat(bias) && bias.sizes().equals({weight.size(0)})));
  if (!fits) return at::linear(x, weight, bias);
  const auto offset = bias.defined() ? std::optional(bias.contiguous()) : std::nullopt;
  return at::GradMode::is_enabled() ? LinearFunction::apply(x.contiguous(), weight, offset)
                                    : LinearProduct(x.contiguous(), weight, offset);
}

at::Tensor LinearWeightGradient(const at::Tensor& x, const at::Tensor& dy) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (x.size(1) * dy.size(1) < kLeastWeights || !SuitsOneDnn(x, dy.size(1))) return dy.t().mm(x);
  return dy.size(1) <= x.size(1) ? OneDnnProduct(dy.t(), x.t())
                                 : OneDnnProduct(x.t(), dy.t()).t().contiguous();
}

at::Tensor FastGelu(const at::Tensor& x) {
  return IsCpuFloat(x) && at::get_num_threads() == 1 ? GeluFunction::apply(x.contiguous())
                                                     : at::gelu(x, "tanh");
}

}  // namespace swarmflow::training
