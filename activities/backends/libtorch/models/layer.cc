#include "activities/backends/libtorch/models/layer.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <cmath>

#include "activities/backends/libtorch/operations/operations.h"

namespace swarmflow::training {

Tensor Layer::AddParameter(const std::string& name, const std::vector<std::int64_t>& sizes,
                           Initializer initializer) {
  if (!lora_.On()) return AddTrained(name, sizes, initializer);
  const bool narrow = sizes.size() > 1 && lora_.base_precision == Precision::kBfloat16;
  frozen_shapes_.push_back({name_ + '.' + name, sizes, narrow});
  return frozen_.emplace_back(
      at::empty(sizes, at::dtype(narrow ? at::kBFloat16 : at::kFloat).device(device_)));
}

Tensor Layer::AddTrained(const std::string& name, const std::vector<std::int64_t>& sizes,
                         Initializer initializer) {
  shapes_.push_back({name_ + '.' + name, sizes});
  initializers_.push_back(initializer);
  return parameters_.emplace_back(at::empty(sizes, at::dtype(at::kFloat).device(device_)).requires_grad_());
}

Affine Layer::AddLinear(const std::string& name, std::int64_t in, std::int64_t out, double spread,
                        std::optional<bool> bias) {
  Affine map{AddParameter(name + ".weight", {out, in}, {spread}),
             bias.value_or(model_.bias) ? AddParameter(name + ".bias", {out}, {}) : Tensor()};
  if (!lora_.Adapts(name)) return map;
  // The first is PyTorch's Kaiming-uniform with a = sqrt(5). The second is zero, so the model starts
  // unchanged.
  map.down = AddTrained(name + ".lora_a", {lora_.rank, in},
                        {.spread = 1 / std::sqrt(static_cast<double>(in)), .uniform = true});
  map.up = AddTrained(name + ".lora_b", {out, lora_.rank}, {});
  return map;
}

Tensor Layer::AddOutputMap(double spread) {
  if (model_.Tied() && !lora_.On()) return {};
  return AddParameter("out.weight", {model_.vocab, model_.width}, {spread});
}

Affine Layer::AddNorm(const std::string& name, std::int64_t width) {
  return {AddParameter(name + ".weight", {width}, {.mean = 1}),
          model_.bias ? AddParameter(name + ".bias", {width}, {}) : Tensor()};
}

LayerManifest Layer::DescribeEmbedding() const {
  // It moves memory, which is slower than multiplying.
  return {.parameters = shapes_,
          .cost = 32 * static_cast<double>(model_.width),
          .activation_bytes = sizeof(float) * model_.width,
          .frozen = frozen_shapes_};
}

LayerManifest Layer::DescribeBlock(int passes, std::int64_t kept_values) const {
  LayerManifest manifest{
      .parameters = shapes_, .activation_bytes = sizeof(float) * kept_values, .frozen = frozen_shapes_};
  const std::int64_t attention = model_.context * model_.heads * model_.HeadSize();
  manifest.cost = (passes * static_cast<double>(manifest.ParameterCount() + attention)) +
                  ((passes - 1) * static_cast<double>(manifest.FrozenCount()));
  return manifest;
}

LayerManifest Layer::DescribeHead(bool keeps_logits) const {
  // The logits and their gradient; or else a part of the logits, and the gradient of the map if that is
  // trained.
  const std::int64_t rows = std::min(kLogitRows + (lora_.On() ? 0 : model_.width), 2 * model_.context);
  const std::int64_t logits = keeps_logits ? 2 * model_.vocab : model_.vocab * rows / model_.context;
  LayerManifest manifest{.parameters = shapes_,
                         .borrowed_count = model_.Tied() && !lora_.On() ? model_.vocab * model_.width : 0,
                         .activation_bytes = sizeof(float) * ((3 * model_.width) + logits),
                         .frozen = frozen_shapes_};
  manifest.cost = static_cast<double>((3 * (manifest.ParameterCount() + manifest.borrowed_count)) +
                                      (2 * manifest.FrozenCount()));
  return manifest;
}

LayerGradients Layer::BackwardByInversion(const Tensor& /*output*/, const Tensor& /*output_gradient*/) const {
  throw std::logic_error("this layer cannot be inverted");
}

LayerGradients Layer::Backward(const Tensor& input, const Tensor& output, const Tensor& output_gradient,
                               const Tensor& tied_weight) const {
  Tensors trained = parameters_;
  if (tied_weight.defined()) trained.push_back(tied_weight);
  LayerGradients result{.parameters = ParameterGradients(trained)};
  if (!output.requires_grad()) return result;  // A frozen embedding.
  const Tensors found = result.parameters.Differentiate(output, output_gradient,
                                                        input.requires_grad() ? Tensors{input} : Tensors());
  if (tied_weight.defined()) result.tied = result.parameters.TakeLast();
  if (input.requires_grad()) {
    result.input = input.detach();
    result.input_gradient = found.back();
  }
  return result;
}

void Layer::Initialize(std::int64_t seed) {
  const c10::NoGradGuard no_grad;
  for (std::size_t index = 0; index < shapes_.size(); ++index) {
    const Tensor& parameter = parameters_[index];
    const Tensor values = parameter.is_cpu() ? parameter : at::empty(parameter.sizes(), at::kFloat);
    cpu::DrawInitialValues(initializers_[index], KeyedRandom(seed, shapes_[index].name),
                           std::span(values.data_ptr<float>(), values.numel()));
    if (!parameter.is_cpu()) parameter.copy_(values);
  }
}

bool AllFinite(const Tensors& tensors) {
  Tensors sums;
  for (const Tensor& tensor : tensors) sums.push_back(SumOfSquares(tensor));
  return sums.empty() || at::stack(sums).isfinite().all().item<bool>();
}

std::unique_ptr<Layer> MakeLayer(const Config& config, int index, at::Device device) {
  if (config.model.IsReversible()) return MakeReversibleLayer(config, index, device);
  if (config.model.IsLlama()) return MakeLlamaLayer(config, index, device);
  return (config.model.IsCustom() ? MakeCustomLayer : MakeGpt2Layer)(config, index, device);
}

}  // namespace swarmflow::training
