#include "activities/arithmetic/layer.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <numbers>
#include <ranges>

#include "activities/arithmetic/values.h"

namespace swarmflow::training {

Layer::Layer(std::vector<ParameterShape> shapes) : shapes_(std::move(shapes)) {
  for (const ParameterShape& shape : shapes_)
    parameters_.push_back(at::empty(shape.sizes, at::kFloat).requires_grad_());
}

LayerGradients Layer::BackwardByInversion(const Tensor& /*output*/, const Tensor& /*output_gradient*/) const {
  throw std::logic_error("this layer cannot be inverted");
}

LayerGradients Layer::Backward(const Tensor& input, const Tensor& output,
                               const Tensor& output_gradient) const {
  Tensors wanted = parameters_;
  if (input.requires_grad()) wanted.push_back(input);
  LayerGradients result{.parameters = torch::autograd::grad({output}, wanted, {output_gradient})};
  if (input.requires_grad()) {
    result.input = input.detach();
    result.input_gradient = result.parameters.back();
    result.parameters.pop_back();
  }
  return result;
}

void Layer::Initialize(std::int64_t seed) {
  const c10::NoGradGuard no_grad;
  // The inverse of the normal's distribution function, on the part of its range that [-2, 2] maps to.
  const double reach = std::erf(2 / std::numbers::sqrt2);
  for (const auto& [shape, parameter] : std::views::zip(shapes_, parameters_)) {
    const KeyedRandom random(seed, shape.name);
    const Tensor draws = at::empty(shape.sizes, at::kDouble);
    auto* values = draws.data_ptr<double>();
    for (std::int64_t i = 0; i < draws.numel(); ++i) values[i] = reach * ((2 * random.UniformAt(i)) - 1);
    parameter.copy_(draws.erfinv_().mul_(std::numbers::sqrt2 * shape.spread).add_(shape.mean));
  }
}

bool AllFinite(const Tensors& tensors) {
  Tensors sums;
  for (const Tensor& tensor : tensors) sums.push_back(tensor.detach().sum(at::kDouble));
  return sums.empty() || at::stack(sums).isfinite().all().item<bool>();
}

Tensor Layer::Find(std::string_view ending) const {
  for (const auto& [shape, parameter] : std::views::zip(shapes_, parameters_)) {
    if (shape.name.ends_with(ending)) return parameter;
  }
  return {};
}

}  // namespace swarmflow::training
