#include "activities/arithmetic/layer.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <fstream>
#include <numbers>

#include "activities/arithmetic/values.h"

namespace swarmflow::training {

namespace {

// Without instructions for it, a product in bfloat16 is many times slower than one in float32.
bool CpuMultipliesBfloat16() {
  std::ifstream info("/proc/cpuinfo");
  std::string word;
  while (info >> word && word != "avx512_bf16") {
  }
  return word == "avx512_bf16";
}

}  // namespace

Layer::Layer(const Config& config, int index, at::Device device)
    : shapes_(ParametersOf(config.model, index)), precision_(config.precision) {
  for (const ParameterShape& shape : shapes_)
    parameters_.push_back(at::empty(shape.sizes, at::dtype(at::kFloat).device(device)).requires_grad_());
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

Tensor Layer::Narrow(const Tensor& x) const {
  if (precision_ == Precision::kFloat32) return x;
  static const bool native = CpuMultipliesBfloat16();
  return native || !x.is_cpu() ? x.to(at::kBFloat16) : x.to(at::kBFloat16).to(at::kFloat);
}

}  // namespace swarmflow::training
