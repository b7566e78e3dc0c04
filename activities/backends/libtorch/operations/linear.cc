// Linear maps, and lookups in a table. The gradients of their weights are left to ParameterGradients.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "activities/backends/libtorch/operations/operands.h"
#include "activities/backends/libtorch/operations/parameter_gradients.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

cpu::Matrix MatrixOf(const at::Tensor& matrix) {
  return {matrix.const_data_ptr(), matrix.stride(0), matrix.stride(1), matrix.scalar_type() == at::kBFloat16};
}

at::Tensor WithUnitStride(const at::Tensor& matrix) {
  return matrix.stride(0) == 1 || matrix.stride(1) == 1 ? matrix : matrix.clone(at::MemoryFormat::Contiguous);
}

at::Tensor Rows(const at::Tensor& x) { return x.flatten(0, -2); }

// x [..., depth] times `right` [depth, columns].
at::Tensor Product(const at::Tensor& x, const at::Tensor& right, const at::Tensor& bias = {}) {
  at::DimVector sizes(x.sizes());
  sizes.back() = right.size(1);
  at::Tensor out = at::empty(sizes, x.options());
  MultiplyInto(Rows(out), Rows(x), right, Into::kReplace, bias);
  return out;
}

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
    const at::Tensor offset = bias.value_or(at::Tensor());
    context->save_for_backward({weight.requires_grad() ? x : at::Tensor(), weight, offset});
    return Product(x, weight.t(), offset);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto& [x, weight, bias] = std::tie(saved[0], saved[1], saved[2]);
    const at::Tensor dy = gradients[0].contiguous();
    const bool has_bias = bias.defined() && bias.requires_grad();
    // A layer that differentiates within its own forward pass needs a graph of this too.
    if (at::GradMode::is_enabled())
      return {dy.matmul(weight), x.defined() ? Rows(dy).t().mm(Rows(x)) : x,
              has_bias ? Rows(dy).sum(0) : at::Tensor()};
    variable_list found = {Product(dy, weight), {}, {}};
    if (x.defined()) found[1] = ParameterGradients::Defer(weight, {Rows(x), Rows(dy)});
    if (has_bias)
      cpu::SumColumns(Data(dy), Rows(dy).size(0), bias.size(0), Data(found[2] = at::empty_like(bias)));
    return found;
  }
};

struct LookupFunction : torch::autograd::Function<LookupFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& table, const at::Tensor& indices) {
    context->save_for_backward({table, indices});
    return at::embedding(table, indices);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor dy = gradients[0].contiguous().view({-1, saved[0].size(1)});
    return {ParameterGradients::Defer(saved[0], {saved[1].flatten().contiguous(), dy}), {}};
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

}  // namespace

void MultiplyInto(const at::Tensor& out, const at::Tensor& left, const at::Tensor& right, Into into,
                  const at::Tensor& bias) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (!HasOwnKernels(out)) {
    const at::Tensor second = right.to(left.scalar_type());
    if (into != Into::kReplace) {
      out.add_(left.mm(second));
    } else if (out.scalar_type() != left.scalar_type() || bias.defined()) {
      out.copy_(at::linear(left, second.t(), bias));
    } else {
      at::Tensor result = out;
      at::mm_out(result, left, second);
    }
    return;
  }
  const at::Tensor first = WithUnitStride(left);
  const at::Tensor second = WithUnitStride(right);
  cpu::Multiply({.rows = out.size(0),
                 .columns = out.size(1),
                 .depth = left.size(1),
                 .left = MatrixOf(first),
                 .right = MatrixOf(second),
                 .out = Data(out),
                 .out_stride = out.size(1),
                 .start = Data(into == Into::kContinue ? out : bias),
                 .start_stride = into == Into::kContinue ? out.size(1) : 0,
                 .adds = into == Into::kAdd});
}

at::Tensor RoundTo(Precision precision, const at::Tensor& x) {
  if (precision == Precision::kFloat32 || !x.defined()) return x;
  // The instructions for products in bfloat16 round differently from one processor to the next.
  return HasOwnKernels(x) ? x.to(at::kBFloat16).to(at::kFloat) : x.to(at::kBFloat16);
}

at::Tensor Compact(Precision precision, const at::Tensor& x) {
  return HasOwnKernels(x) ? x : RoundTo(precision, x);
}

at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const bool frozen = !weight.requires_grad() && !(bias.defined() && bias.requires_grad());
  const bool fits = weight.dim() == 2 && x.dim() >= 2 && x.size(-1) == weight.size(1) &&
                    (!bias.defined() || bias.sizes().equals({weight.size(0)}));
  const bool is_ours = IsCpuFloat(x) &&
                       (IsCpuFloat(weight) || (frozen && weight.scalar_type() == at::kBFloat16)) &&
                       (!bias.defined() || IsCpuFloat(bias));
  // On a GPU, LibTorch's own would keep a converted copy of a frozen weight.
  if (!fits || !(HasOwnKernels(x) ? is_ours : frozen && weight.scalar_type() != x.scalar_type()))
    return at::linear(x, weight, bias);
  return LinearFunction::apply(x.contiguous(), weight,
                               bias.defined() ? std::optional(bias.contiguous()) : std::nullopt);
}

at::Tensor Linear(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias) {
  const auto round = [&](const at::Tensor& each) { return RoundTo(precision, each); };
  // Named, because the order in which arguments are evaluated would decide the order of a sum.
  const at::Tensor input = round(x);
  const at::Tensor offset = round(bias);
  return round(Linear(input, weight, offset));
}

at::Tensor Lookup(const at::Tensor& table, const at::Tensor& indices) {
  return IsCpuFloat(table) ? LookupFunction::apply(table, indices)
                           : at::embedding(table, indices).to(at::kFloat);
}

}  // namespace swarmflow::training
