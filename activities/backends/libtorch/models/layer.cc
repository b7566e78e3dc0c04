#include "activities/backends/libtorch/models/layer.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <cmath>

#include "activities/backends/libtorch/operations/kernel_set.h"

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

LayerManifest Layer::DescribeBlock(int passes, KeptValues kept) const {
  // Unless the wire is float32, a layer's input is not the very tensor that the one before keeps.
  if (config_.wire.activations != WireFormat::kFloat32) kept.wide += model_.width;
  for (const ParameterShape& shape : shapes_) {
    if (!shape.name.ends_with(".lora_a")) continue;
    kept.narrow += lora_.rank;
    if (lora_.dropout > 0) kept.gpu_bytes += shape.sizes.back();
  }
  LayerManifest manifest{.parameters = shapes_, .frozen = frozen_shapes_};
  manifest.activation_bytes = (sizeof(float) * (kept.wide + kept.narrow)) + kept.cpu_bytes;
  manifest.accelerator_activation_bytes =
      (sizeof(float) * kept.wide) + (NarrowBytes() * kept.narrow) + kept.gpu_bytes;
  const std::int64_t attention = model_.context * model_.heads * model_.HeadSize();
  manifest.cost = (passes * static_cast<double>(manifest.ParameterCount() + attention)) +
                  ((passes - 1) * static_cast<double>(manifest.FrozenCount()));
  return manifest;
}

LayerManifest Layer::DescribeHead(bool keeps_logits) const {
  LayerManifest manifest{
      .parameters = shapes_,
      .borrowed_count = config_.SharesTiedWeight() ? model_.vocab * model_.width : 0,
      .activation_bytes = sizeof(float) * ((3 * model_.width) + (keeps_logits ? model_.vocab : 0)),
      .frozen = frozen_shapes_};
  if (!keeps_logits) {
    // ProjectedCrossEntropy holds a part of the logits, which it rounds or whose logarithms it takes.
    const std::int64_t tokens = config_.batch.microbatch_size * model_.context;
    const bool rounds = config_.precision == Precision::kBfloat16;
    const bool keeps_all = !lora_.On() && tokens <= model_.width;
    const std::int64_t rows = keeps_all ? tokens : std::min(tokens, kLogitRows);
    manifest.scratch_bytes =
        model_.vocab * ((rows * (rounds ? 10 : 4)) + (keeps_all || lora_.On() ? 0 : 4 * model_.width));
    manifest.accelerator_scratch_bytes = model_.vocab * std::min(tokens, kGpuLogitRows) * (rounds ? 10 : 8);
  }
  manifest.cost = static_cast<double>((3 * (manifest.ParameterCount() + manifest.borrowed_count)) +
                                      (2 * manifest.FrozenCount()));
  return manifest;
}

LayerGradients Layer::BackwardByInversion(const Tensor& /*output*/, const Tensor& /*output_gradient*/,
                                          LayerPass& /*pass*/) const {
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
  if (tensors.empty()) return true;
  if (HasOwnKernels(tensors.front())) return SumsOfSquares(tensors).isfinite().all().item<bool>();
  // A GPU sums in float32, where a finite value's square may not be finite.
  Tensors largest;
  for (const Tensor& tensor : tensors) largest.push_back(at::linalg_vector_norm(tensor.detach(), INFINITY));
  return at::stack(largest).isfinite().all().item<bool>();
}

std::unique_ptr<Layer> MakeLayer(const Config& config, int index, at::Device device) {
  if (config.model.IsReversible()) return MakeReversibleLayer(config, index, device);
  if (config.model.IsLlama()) return MakeLlamaLayer(config, index, device);
  return (config.model.IsCustom() ? MakeCustomLayer : MakeGpt2Layer)(config, index, device);
}

}  // namespace swarmflow::training
