#include "activities/backends/libtorch/models/layer.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <numbers>

#include "activities/backends/values.h"

namespace swarmflow::training {

Layer::Layer(const std::vector<ParameterShape>& shapes, at::Device device) : device_(device) {
  for (const ParameterShape& shape : shapes) AddParameter(shape);
}

Tensor Layer::AddParameter(ParameterShape shape) {
  parameters_.push_back(at::empty(shape.sizes, at::dtype(at::kFloat).device(device_)).requires_grad_());
  shapes_.push_back(std::move(shape));
  return parameters_.back();
}

LayerGradients Layer::BackwardByInversion(const Tensor& /*output*/, const Tensor& /*output_gradient*/) const {
  throw std::logic_error("this layer cannot be inverted");
}

LayerGradients Layer::Backward(const Tensor& input, const Tensor& output, const Tensor& output_gradient,
                               const Tensor& tied_weight) const {
  Tensors others;
  if (tied_weight.defined()) others.push_back(tied_weight);
  if (input.requires_grad()) others.push_back(input);
  LayerGradients result{.parameters = ParameterGradients(parameters_)};
  const Tensors found = result.parameters.Differentiate(output, output_gradient, others);
  if (tied_weight.defined()) result.tied_gradient = found.front();
  if (input.requires_grad()) {
    result.input = input.detach();
    result.input_gradient = found.back();
  }
  return result;
}

void Layer::Initialize(std::int64_t seed) {
  const c10::NoGradGuard no_grad;
  // The inverse of the normal's distribution function, on the part of its range that [-2, 2] maps to.
  const double reach = std::erf(2 / std::numbers::sqrt2);
  for (std::size_t index = 0; index < shapes_.size(); ++index) {
    const ParameterShape& shape = shapes_[index];
    const KeyedRandom random(seed, shape.name);
    const Tensor draws = at::empty(shape.sizes, at::kDouble);
    auto* values = draws.data_ptr<double>();
    for (std::int64_t i = 0; i < draws.numel(); ++i) values[i] = reach * ((2 * random.UniformAt(i)) - 1);
    parameters_[index].copy_(
        draws.erfinv_().mul_(std::numbers::sqrt2 * shape.spread).add_(shape.mean).to(at::kFloat));
  }
}

bool AllFinite(const Tensors& tensors) {
  Tensors sums;
  for (const Tensor& tensor : tensors) sums.push_back(tensor.detach().sum(at::kDouble));
  return sums.empty() || at::stack(sums).isfinite().all().item<bool>();
}

Tensor Layer::Find(std::string_view ending) const {
  for (std::size_t index = 0; index < shapes_.size(); ++index) {
    if (shapes_[index].name.ends_with(ending)) return parameters_[index];
  }
  return {};
}

std::unique_ptr<Layer> MakeLayer(const Config& config, int index, at::Device device) {
  if (config.model.IsReversible()) return MakeReversibleLayer(config, index, device);
  return (config.model.IsCustom() ? MakeCustomLayer : MakeGpt2Layer)(config.model, index, device);
}

}  // namespace swarmflow::training
