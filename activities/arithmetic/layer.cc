#include "activities/arithmetic/layer.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <numbers>
#include <set>

#include "activities/arithmetic/values.h"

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
  Tensors wanted = parameters_;
  if (tied_weight.defined()) wanted.push_back(tied_weight);
  if (input.requires_grad()) wanted.push_back(input);
  Tensors found = torch::autograd::grad({output}, wanted, {output_gradient}, /*retain_graph=*/false,
                                        /*create_graph=*/false, /*allow_unused=*/true);
  // Sums are made in place, and autograd may give one tensor twice, or a broadcast view of one.
  std::set<const void*> used = {output_gradient.storage().data()};
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) found[i] = at::zeros_like(wanted[i]);
    if (!found[i].is_contiguous() || !used.insert(found[i].storage().data()).second)
      found[i] = found[i].clone(at::MemoryFormat::Contiguous);
  }
  LayerGradients result;
  if (input.requires_grad()) {
    result.input = input.detach();
    result.input_gradient = found.back();
  }
  if (tied_weight.defined()) result.tied_gradient = found[parameters_.size()];
  found.resize(parameters_.size());
  result.parameters = std::move(found);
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
