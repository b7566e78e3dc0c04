#pragma once

#include <ATen/core/Tensor.h>

namespace swarmflow::training {

// Whose kernels the operations use on a device.
enum class KernelSet : std::uint8_t {
  kOwn,  // Those of backends/cpu.
  kLibTorch,
  kLibTorchWithFlashAttention
};

// Unless it has been set, that is the first on the CPU and the second elsewhere. Tests set the CPU's, to take
// a GPU's way through the code.
KernelSet KernelsOf(at::Device device);
void SetKernels(at::Device device, KernelSet kernels);

inline bool HasOwnKernels(const at::Tensor& x) { return KernelsOf(x.device()) == KernelSet::kOwn; }

}  // namespace swarmflow::training
