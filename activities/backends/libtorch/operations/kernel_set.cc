#include "activities/backends/libtorch/operations/kernel_set.h"

#include <array>
#include <atomic>
#include <optional>

namespace swarmflow::training {
namespace {

std::atomic<std::optional<KernelSet>>& ChoiceFor(at::Device device) {
  static std::array<std::atomic<std::optional<KernelSet>>, 1 + 128> choices;
  return choices.at(device.is_cpu() ? 0 : 1 + std::max<int>(device.index(), 0));
}

}  // namespace

KernelSet KernelsOf(at::Device device) {
  return ChoiceFor(device).load().value_or(device.is_cpu() ? KernelSet::kOwn : KernelSet::kLibTorch);
}

void SetKernels(at::Device device, KernelSet kernels) { ChoiceFor(device) = kernels; }

}  // namespace swarmflow::training
