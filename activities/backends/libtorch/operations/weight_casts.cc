#include "activities/backends/libtorch/operations/weight_casts.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct SharedCast : torch::autograd::Function<SharedCast> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& /*weight*/,
                            const at::Tensor& values) {
    return values.detach();
  }

  static variable_list backward(AutogradContext* /*context*/, variable_list gradients) {
    return {RoundTo(Precision::kBfloat16, gradients[0]).to(at::kFloat), {}};
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

}  // namespace

void WeightCasts::Clear() {
  for (auto& [key, cast] : casts_) cast.values.reset();
}

at::Tensor WeightCasts::Rounded(WeightCasts* casts, Precision precision, const at::Tensor& weight) {
  if (precision == Precision::kFloat32 || weight.scalar_type() == at::kBFloat16) return weight;
  if (casts == nullptr || !casts->casts_.contains(weight.unsafeGetTensorImpl()))
    return RoundTo(precision, weight);
  Cast& cast = casts->casts_.at(weight.unsafeGetTensorImpl());
  const std::scoped_lock lock(cast.mutex);
  if (!cast.values.defined()) cast.values = RoundTo(precision, weight.detach());
  return SharedCast::apply(weight, cast.values);
}

}  // namespace swarmflow::training
