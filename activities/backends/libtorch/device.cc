#include "activities/backends/libtorch/device.h"

#include <ATen/Context.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <algorithm>
#include <array>

#include "activities/backends/cpu/kernels.h"

namespace swarmflow::training {
namespace {

// Raise it with any change of ours that changes a bit of any result on a GPU.
constexpr int kGpuMathsVersion = 3;

// LibTorch tells a GPU's model only through CUDA's headers, which a host with just the driver lacks.
Device Gpu(int index) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto call = [](const char* name, auto... arguments) {
    const auto function =
        reinterpret_cast<int (*)(decltype(arguments)...)>(driver == nullptr ? nullptr : dlsym(driver, name));
    if (function == nullptr || function(arguments...) != 0)
      throw std::runtime_error(std::string("the CUDA driver failed in ") + name);
  };
  int handle = 0;
  std::array<char, 256> model{};
  std::size_t bytes = 0;
  call("cuInit", 0U);
  call("cuDeviceGet", &handle, index);
  call("cuDeviceGetName", model.data(), static_cast<int>(model.size()), handle);
  call("cuDeviceTotalMem_v2", &bytes, handle);
  const auto& cuda = at::detail::getCUDAHooks();
  return {"cuda:" + std::to_string(index),
          c10::str(model.data(), ", CUDA ", cuda.versionCUDART(), ", libtorch " TORCH_VERSION ", maths ",
                   kGpuMathsVersion),
          bytes};
}

void MakeGpusRepeat() {
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 1);
  at::Context& context = at::globalContext();
  context.setDeterministicAlgorithms(true, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  // This leaves one fused attention, and the plain one for head sizes that it does not take.
  context.setSDPUseFlash(false);
  context.setSDPUseCuDNN(false);
}

[[noreturn]] void RefuseDevice(const std::string& name, const std::vector<Device>& found) {
  std::string message = "there is no device '" + name + "'; the devices found are: cpu";
  for (const Device& device : found) message += device.IsCpu() ? "" : ", " + device.name;
  if (found.size() == 1 && name.starts_with("cuda")) {
    message += at::detail::getCUDAHooks().hasCUDART() ? " (check the driver, and CUDA_VISIBLE_DEVICES)"
                                                      : " (this build has no CUDA; use `./dev build --cuda`)";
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
