#include "activities/backends/libtorch/torch_backend.h"

#include <ATen/Parallel.h>

#include "activities/backends/cpu/threads.h"
#include "activities/backends/libtorch/models/custom_probe.h"
#include "activities/backends/libtorch/torch_layer_state.h"
#include "activities/backends/libtorch/torch_stage.h"

namespace swarmflow::training {

std::vector<std::string> TorchBackend::Models() const { return KnownModels(); }

Manifest TorchBackend::Describe(const Config& config) const {
  Manifest manifest;
  try {
    for (int index = 0; index < LayerCount(config.model); ++index)
      manifest.layers.push_back(MakeLayer(config, index, at::kMeta)->Describe());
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
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
}

}  // namespace swarmflow::training
