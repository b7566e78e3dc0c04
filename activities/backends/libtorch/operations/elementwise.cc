// Norms, activations, dropout and sums.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "activities/backends/libtorch/operations/operands.h"
#include "activities/backends/values.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor EmptyLike(const at::Tensor& x) { return at::empty(x.sizes(), x.options()); }

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct NormFunction : torch::autograd::Function<NormFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, bool centered, double epsilon) {
    const at::Tensor offset = bias.value_or(at::Tensor());
    const at::Tensor statistics = at::empty({x.numel() / x.size(-1), 2}, x.options());
    const cpu::Norm norm{
        statistics.size(0),          x.size(-1),      Data(x), Data(weight), Data(offset), centered,
        static_cast<float>(epsilon), Data(statistics)};
    context->save_for_backward({x, weight, offset, statistics});
    Keep(context, norm);
    at::Tensor y = EmptyLike(x);
    cpu::Normalize(norm, Data(y));
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    variable_list found = context->get_saved_variables();
    for (at::Tensor& each : found)
      each = each.defined() && each.requires_grad() ? EmptyLike(each) : at::Tensor();
    found.resize(5);
    const at::Tensor dy = gradients[0].contiguous();
    if (!found[0].defined()) found[0] = EmptyLike(dy);
    const auto& norm = Kept<cpu::Norm>(context);
    cpu::NormalizeBackward(norm, {Data(dy), Data(found[0]), Data(found[1])});
    if (found[2].defined()) cpu::SumColumns(Data(dy), norm.rows, norm.width, Data(found[2]));
    return found;
  }
};

struct GeluFunction : torch::autograd::Function<GeluFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    at::Tensor y = EmptyLike(x);
    cpu::Gelu(Values(x), Data(y));
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const at::Tensor x = context->get_saved_variables()[0];
    const at::Tensor dx = EmptyLike(x);
    cpu::GeluBackward(Values(x), Data(gradients[0].contiguous()), Data(dx));
    return {dx};
  }
};

struct GatedSiluFunction : torch::autograd::Function<GatedSiluFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& gate, const at::Tensor& x) {
    context->save_for_backward({gate, x});
    at::Tensor y = EmptyLike(x);
    cpu::GatedSilu(Values(gate), Data(x), Data(y));
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    variable_list found = {EmptyLike(saved[0]), EmptyLike(saved[1])};
    cpu::GatedSiluBackward(Values(saved[0]), Data(saved[1]), Data(gradients[0].contiguous()), Data(found[0]),
                           Data(found[1]));
    return found;
  }
};

struct DropoutFunction : torch::autograd::Function<DropoutFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const DropoutMask& mask) {
    Keep(context, mask);
    at::Tensor y = EmptyLike(x);
    cpu::Drop(CpuDropout(mask), x.size(0), Values(x), Data(y));
    return y;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {apply(gradients[0].contiguous(), Kept<DropoutMask>(context)), {}};
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

}  // namespace

at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  constexpr double kEpsilon = 1e-5;
  if (!IsCpuFloat(x)) return at::layer_norm(x, x.size(-1), weight, bias, kEpsilon);
  return NormFunction::apply(x.contiguous(), weight, bias.defined() ? std::optional(bias) : std::nullopt,
                             /*centered=*/true, kEpsilon);
}

at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  if (!IsCpuFloat(x)) return at::rms_norm(x.to(weight.scalar_type()), x.size(-1), weight, epsilon);
  return NormFunction::apply(x.contiguous(), weight, std::optional<at::Tensor>(), /*centered=*/false,
                             epsilon);
}

at::Tensor Gelu(const at::Tensor& x) {
  return IsCpuFloat(x) ? GeluFunction::apply(x.contiguous()) : at::gelu(x, "tanh");
}

at::Tensor GatedSilu(const at::Tensor& gate, const at::Tensor& x) {
  return IsCpuFloat(x) ? GatedSiluFunction::apply(gate.contiguous(), x.contiguous()) : at::silu(gate) * x;
}

std::unique_lock<std::mutex> SeedGenerator(at::Device device, const DropoutMask& mask) {
  static std::mutex mutex;
  if (mask.keys.empty()) return {};
  KeyedRandom seed(0, "generator");
  for (const std::uint32_t key : mask.keys) seed = seed.Branch(key);
  std::unique_lock lock(mutex);
  at::Generator generator = at::globalContext().defaultGenerator(device);
  generator.set_current_seed(seed.At(0));
  return lock;
}

at::Tensor Dropout(const at::Tensor& x, const DropoutMask& mask) {
  if (mask.keys.empty() || x.numel() == 0) return x;
  if (IsCpuFloat(x)) return DropoutFunction::apply(x.contiguous(), mask);
  const auto lock = SeedGenerator(x.device(), mask);
  return std::get<0>(at::native_dropout(x, mask.rate, /*train=*/true));
}

at::Tensor SumOfSquares(const at::Tensor& x) { return SumsOfSquares({x}).squeeze(0); }

at::Tensor SumsOfSquares(const std::vector<at::Tensor>& tensors) {
  const c10::NoGradGuard no_grad;
  // Summing in float64 would first make a converted copy.
  if (!IsCpuFloat(tensors.front())) return at::stack(at::_foreach_norm(tensors, 2)).to(at::kDouble).square();
  std::vector<double> sums;
  sums.reserve(tensors.size());
  for (const at::Tensor& each : tensors) sums.push_back(cpu::SumOfSquares(Values(each.contiguous())));
  return at::tensor(sums, at::kDouble);
}

void AddInto(const std::vector<at::Tensor>& sums, const std::vector<at::Tensor>& terms) {
  if (sums.empty()) return;
  if (!IsCpuFloat(sums.front())) {
    at::_foreach_add_(sums, terms);
    return;
  }
  for (std::size_t i = 0; i < sums.size(); ++i) cpu::Add(Values(terms.at(i)), Data(sums[i]));
}

}  // namespace swarmflow::training
