#include "activities/backends/libtorch/device.h"

#include <ATen/Context.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <algorithm>
#include <array>

#include "activities/backends/cpu/kernels.h"
#include "activities/backends/libtorch/operations/kernel_set.h"

namespace swarmflow::training {
namespace {

// Raise it with any change of ours that changes a bit of any result on a GPU.
constexpr int kGpuMathsVersion = 4;

// The values of CUdevice_attribute that we ask for.
constexpr int kMultiprocessorCount = 16;
constexpr int kComputeCapabilityMajor = 75;

// We find CUDA's functions by name, because a host with just the driver and PyTorch may lack its headers.
void CallCuda(void* library, const char* name, auto... arguments) {
  const auto function = reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(library, name));
  const int status = function == nullptr ? -1 : function(arguments...);
  if (status != 0) throw std::runtime_error(c10::str("CUDA has failed in ", name, ", with status ", status));
}

// PyTorch's version does not pin it, and another may round differently.
std::string CublasVersion() {
  std::array<int, 3> parts{};
  for (int part = 0; part < std::ssize(parts); ++part)
    CallCuda(RTLD_DEFAULT, "cublasGetProperty", part, &parts.at(part));
  return c10::str(parts[0], '.', parts[1], '.', parts[2]);
}

Device Gpu(int index) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  int handle = 0;
  std::array<char, 128> model{};
  std::size_t bytes = 0;
  int multiprocessors = 0;
  int generation = 0;
  CallCuda(driver, "cuInit", 0U);
  CallCuda(driver, "cuDeviceGet", &handle, index);
  CallCuda(driver, "cuDeviceGetName", model.data(), static_cast<int>(model.size()), handle);
  CallCuda(driver, "cuDeviceTotalMem_v2", &bytes, handle);
  CallCuda(driver, "cuDeviceGetAttribute", &multiprocessors, kMultiprocessorCount, handle);
  CallCuda(driver, "cuDeviceGetAttribute", &generation, kComputeCapabilityMajor, handle);
  const std::string name = "cuda:" + std::to_string(index);
  if (generation >= 8) SetKernels(name, KernelSet::kLibTorchWithFlashAttention);
  return {
      name,
      c10::str(model.data(), ", ", multiprocessors, " SMs, CUDA ", at::detail::getCUDAHooks().versionCUDART(),
               ", cuBLAS ", CublasVersion(), ", libtorch " TORCH_VERSION ", maths ", kGpuMathsVersion),
      bytes};
}

void MakeGpusRepeat() {
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 1);
  at::Context& context = at::globalContext();
  context.setDeterministicAlgorithms(true, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  // We call FlashAttention ourselves. For the rest, this leaves the memory-efficient kernel and the plain
  // one.
  context.setSDPUseFlash(false);
  context.setSDPUseCuDNN(false);
}

[[noreturn]] void RefuseDevice(const std::string& name, const std::vector<Device>& found) {
  std::string message = "there is no device '" + name + "'; the devices found are: cpu";
  for (const Device& device : found) message += device.IsCpu() ? "" : ", " + device.name;
  if (found.size() == 1 && name.starts_with("cuda")) {
    message += at::detail::getCUDAHooks().hasCUDART()
                   ? " (check the driver, and CUDA_VISIBLE_DEVICES)"
                   : " (LibTorch " TORCH_VERSION
                     " here has no CUDA; run the archive's swarmflow-build-backend with the --python of a "
                     "PyTorch that has)";
  }
  throw std::invalid_argument(message);
}

}  // namespace

std::vector<Device> FindDevices() {
  std::vector<Device> found = {{.arithmetic = cpu::KindOfArithmetic()}};
  const int gpus = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  for (int index = 0; index < gpus; ++index) found.push_back(Gpu(index));
  return found;
}

std::vector<Device> OpenDevices(const std::vector<std::string>& names) {
  // A process that computes on the CPU has no business with the driver.
  if (names == std::vector<std::string>{"cpu"}) return {{.arithmetic = cpu::KindOfArithmetic()}};
  const std::vector<Device> found = FindDevices();
  std::vector<Device> chosen;
  for (std::string name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    const std::size_t before = chosen.size();
    std::ranges::copy_if(found, std::back_inserter(chosen), [&](const Device& each) {
      return each.name == name || (name == "cuda" && !each.IsCpu());
    });
    if (chosen.size() == before) RefuseDevice(name, found);
  }
  if (std::ranges::all_of(chosen, &Device::IsCpu)) return chosen;
  // The settings for GPUs hold for the whole process, and would change a custom model's bits on the CPU.
  if (std::ranges::any_of(chosen, &Device::IsCpu))
    throw std::invalid_argument("one process cannot use both the CPU and a GPU; start two");
  MakeGpusRepeat();
  return chosen;
}

}  // namespace swarmflow::training
