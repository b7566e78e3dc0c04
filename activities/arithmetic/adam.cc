#include "activities/arithmetic/adam.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <ranges>

namespace swarmflow::training {

Adam::Adam(const OptimizerConfig& config, Tensors parameters)
    : config_(config), parameters_(std::move(parameters)) {
  for (const Tensor& parameter : parameters_) {
    first_.push_back(at::zeros_like(parameter));
    second_.push_back(at::zeros_like(parameter));
  }
}

void Adam::Update(std::int64_t step, double learning_rate, const Tensors& gradients, double factor) {
  const c10::NoGradGuard no_grad;
  const auto [beta1, beta2] = config_.betas;
  const double first_correction = 1 - std::pow(beta1, static_cast<double>(step + 1));
  const double second_correction = 1 - std::pow(beta2, static_cast<double>(step + 1));
  for (const auto& [weight, unscaled, first, second] :
       std::views::zip(parameters_, gradients, first_, second_)) {
    const Tensor gradient = unscaled * factor;
    first.mul_(beta1).add_(gradient, 1 - beta1);
    second.mul_(beta2).addcmul_(gradient, gradient, 1 - beta2);
    if (config_.weight_decay != 0 && weight.dim() > 1)
      weight.mul_(1 - (learning_rate * config_.weight_decay));
    weight.addcdiv_(first, (second / second_correction).sqrt_().add_(config_.eps),
                    -learning_rate / first_correction);
  }
}

}  // namespace swarmflow::training
