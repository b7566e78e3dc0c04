#include "activities/backends/libtorch/models/custom_probe.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <bit>
#include <set>

#include "activities/backends/cpu/threads.h"

namespace swarmflow::training {
namespace {

// A library picks its kernels by the sizes, so the probe has those of a real microbatch, up to this many
// tokens.
constexpr std::int64_t kMostProbedTokens = 512;
// A worker that will hold only blocks may have no room for a larger embedding or head.
constexpr std::int64_t kMostProbedTableValues = 1 << 26;

Tensor Noise(at::IntArrayRef sizes, double spread, const std::string& purpose) {
  Tensor values = at::empty(sizes, at::kFloat);
  cpu::DrawInitialValues({spread}, KeyedRandom(0, purpose),
                         std::span(values.data_ptr<float>(), values.numel()));
  return values;
}

void Absorb(std::uint64_t& digest, const Tensor& tensor) {
  if (!tensor.defined()) return;
  const Tensor values = tensor.detach().contiguous();
  for (const float value : std::span(values.data_ptr<float>(), values.numel()))
    digest = (std::rotl(digest, 5) ^ (std::isnan(value) ? 1 : std::bit_cast<std::uint32_t>(value))) *
             0x9e3779b97f4a7c15;
}

void ProbeLayer(const Config& config, int index, std::uint64_t& digest) {
  const ModelConfig& model = config.model;
  const std::int64_t time = std::min(model.context, kMostProbedTokens);
  const std::int64_t rows = std::min(config.batch.microbatch_size, kMostProbedTokens / time);
  const std::unique_ptr<Layer> layer = MakeLayer(config, index);
  layer->Initialize(0);
  // Weights of zero would hide what comes before them.
  for (const Tensor& weight : layer->Parameters())
    weight.detach().add_(Noise(weight.sizes(), 0.02, "weight"));

  TokenBatch batch{.rows = rows};
  for (std::int64_t i = 0; i < rows * (time + 1); ++i)
    batch.tokens.push_back(static_cast<std::int64_t>(KeyedRandom(0, "tokens").At(i) % model.vocab));
  const DeviceBatch on_device(batch, at::kCPU);
  const bool is_head = index > model.layers;
  const Tensor tied =
      is_head && model.Tied() ? Noise({model.vocab, model.width}, 0.02, "tied").requires_grad_() : Tensor();
  const Tensor input =
      index == 0 ? on_device.inputs : Noise({rows, time, model.width}, 1, "input").requires_grad_();
  LayerPass pass(config, tied, on_device);
  pass.Train(index, {}, 0);
  const Tensor output = layer->Forward(input, pass);
  Absorb(digest, output);
  LayerGradients gradients = layer->Backward(input, output, Noise(output.sizes(), 1, "gradient"), tied);
  Absorb(digest, gradients.input_gradient);
  for (const Tensor& gradient : std::move(gradients.parameters).Complete()) Absorb(digest, gradient);
  if (gradients.tied) Absorb(digest, std::move(*gradients.tied).Complete().front());
}

}  // namespace

std::string ProbeCustomModel(Config config, const Manifest& manifest) {
  config.model.vocab = std::min(config.model.vocab, kMostProbedTableValues / config.model.width);
  const cpu::Computing computing;
  const c10::AutoGradMode record(true);
  std::uint64_t digest = 0;
  std::set<std::string> probed;
  for (int index = 0; index < std::ssize(manifest.layers); ++index) {
    if (probed.insert(manifest.layers[index].code).second) ProbeLayer(config, index, digest);
  }
  return std::to_string(digest);
}

}  // namespace swarmflow::training
