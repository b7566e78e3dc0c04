#include "activities/backends/libtorch/torch_backend.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "activities/backends/cpu/threads.h"
#include "activities/backends/libtorch/device.h"
#include "activities/backends/libtorch/models/custom_probe.h"
#include "activities/backends/libtorch/torch_layer_state.h"
#include "activities/backends/libtorch/torch_stage.h"

namespace swarmflow::training {
namespace {

// What the operations need in any model, besides what the layer has said of itself.
LayerManifest WithWorkingMemory(const Config& config, bool is_embedding, LayerManifest layer) {
  const bool rounds = config.precision == Precision::kBfloat16 && !is_embedding;
  std::int64_t largest = layer.borrowed_count;
  std::int64_t widened = 0;
  if (rounds) layer.narrowed_count = layer.borrowed_count;
  for (const ParameterShape& shape : layer.parameters) {
    largest = std::max(largest, shape.Count());
    if (rounds && shape.sizes.size() > 1) layer.narrowed_count += shape.Count();
  }
  for (const ParameterShape& shape : layer.frozen) {
    if (rounds && shape.sizes.size() > 1 && !shape.bfloat16) layer.narrowed_count += shape.Count();
    if (!rounds && !is_embedding && shape.bfloat16) widened = std::max(widened, shape.Count());
  }
  // The gradients on their way through a layer are about as large as its activations.
  const std::int64_t tokens = config.batch.microbatch_size * config.model.context;
  if (layer.accelerator_activation_bytes == 0) layer.accelerator_activation_bytes = layer.activation_bytes;
  layer.scratch_bytes += tokens * layer.activation_bytes;
  layer.accelerator_scratch_bytes += tokens * layer.accelerator_activation_bytes;
  // Only the CPU's float32 products go straight into the step's sum.
  const std::int64_t gradient =
      (4 * (layer.ParameterCount() + layer.borrowed_count)) + (rounds ? 2 * largest : 0);
  if (rounds) layer.scratch_bytes += gradient;
  layer.accelerator_scratch_bytes += gradient + (4 * widened);
  return layer;
}

}  // namespace

std::vector<std::string> TorchBackend::Models() const { return KnownModels(); }

Manifest TorchBackend::Describe(const Config& config) const {
  Manifest manifest;
  try {
    for (int index = 0; index < LayerCount(config.model); ++index)
      manifest.layers.push_back(
          WithWorkingMemory(config, index == 0, MakeLayer(config, index, at::kMeta)->Describe()));
  } catch (const c10::Error& error) {
    throw std::invalid_argument(LayerName(config.model, static_cast<int>(manifest.layers.size())) + " of " +
                                config.model.type + " fails: " + error.msg());
  }
  return manifest;
}

std::shared_ptr<LayerState> TorchBackend::MakeLayerState(const Config& config, int index) const {
  return std::make_shared<TorchLayerState>(config, index, at::Device(device_.name));
}

std::unique_ptr<Stage> TorchBackend::MakeStage(const Config& config, int first,
                                               const std::vector<std::shared_ptr<LayerState>>& layers) const {
  return MakeTorchStage(config, first, layers);
}

std::string TorchBackend::ArithmeticFor(const Config& config) const {
  if (!device_.IsCpu() || !config.model.IsCustom()) return device_.arithmetic;
  PrepareThread(config);
  const std::string digest = ProbeCustomModel(config, Describe(config));
  ReleaseSpareMemory();
  return device_.arithmetic + ", probe " + digest;
}

void TorchBackend::UseCores(int cores) const { cpu::SetCores(cores); }

// MKL would use all cores on a thread that has not yet taken LibTorch's count of threads.
void TorchBackend::PrepareThread(const Config& /*config*/) const { at::internal::lazy_init_num_threads(); }

bool TorchBackend::IsOutOfMemory(const std::exception& error) const {
  // Only LibTorch's own allocator throws a type that says so.
  const std::string_view text = error.what();
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         text.find("CUBLAS_STATUS_ALLOC_FAILED") != std::string_view::npos ||
         text.starts_with("CUDA error: out of memory");
}

// Once a kernel has faulted, every call of CUDA's fails.
bool TorchBackend::DeviceWorks() const {
  try {
    return at::ones(2, at::dtype(at::kFloat).device(device_.name)).sum().item<float>() == 2;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (const std::exception& error) {
    return IsOutOfMemory(error);
  }
}

Backends OpenTorchBackends(const std::vector<std::string>& names) {
  Backends backends;
  for (const Device& device : OpenDevices(names)) backends.push_back(std::make_shared<TorchBackend>(device));
  return backends;
}

}  // namespace swarmflow::training
