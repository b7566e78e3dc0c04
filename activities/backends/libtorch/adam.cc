#include "activities/backends/libtorch/adam.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace swarmflow::training {

Adam::Adam(const OptimizerConfig& config, Tensors parameters)
    : config_(config), parameters_(std::move(parameters)) {
  for (const Tensor& parameter : parameters_) {
    first_.push_back(at::zeros_like(parameter));
    second_.push_back(at::zeros_like(parameter));
  }
}

void Adam::Update(std::int64_t step, double learning_rate, const Tensors& gradients, double factor) {
  if (parameters_.empty()) return;
  const c10::NoGradGuard no_grad;
  const Tensors scaled = at::_foreach_mul(gradients, factor);
  const Tensor count = at::full({}, static_cast<double>(step + 1), parameters_.front().options());
  for (const bool matrices : {false, true}) {
    const auto chosen = [&](const Tensors& all) {
      Tensors some;
      std::ranges::copy_if(all, std::back_inserter(some),
                           [&](const Tensor& each) { return (each.dim() > 1) == matrices; });
      return some;
    };
    const Tensors weights = chosen(parameters_);
    if (weights.empty()) continue;
    at::_fused_adamw_(weights, chosen(scaled), chosen(first_), chosen(second_), {},
                      Tensors(weights.size(), count), learning_rate, config_.betas[0], config_.betas[1],
                      matrices ? config_.weight_decay : 0, config_.eps, /*amsgrad=*/false,
                      /*maximize=*/false);
  }
}

}  // namespace swarmflow::training
