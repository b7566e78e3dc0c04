#include "activities/arithmetic/host.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <malloc.h>
#include <torch/version.h>

#include <cstdlib>
#include <format>
#include <fstream>

namespace swarmflow::training {
namespace {

// Raise it with any change of ours that changes a bit of any result.
constexpr int kMathsVersion = 1;

std::string ProcessorModel() {
  std::ifstream info("/proc/cpuinfo");
  std::string model;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    if (line.starts_with("cpu family") || line.starts_with("model")) model += line.substr(line.find(':') + 1);
  }
  return model;
}

}  // namespace

void PrepareProcess() {
  for (const char* name : {"OMP_DYNAMIC", "OMP_THREAD_LIMIT", "MKL_CBWR", "MKL_DOMAIN_NUM_THREADS",
                           "MKL_DYNAMIC", "MKL_ENABLE_INSTRUCTIONS"}) {
    unsetenv(name);
  }
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
}

void UseThreads(int count) {
  // A thread's first use of LibTorch adopts the count that any other thread set last. Get that over with.
  at::internal::lazy_init_num_threads();
  at::set_num_threads(count);
}

std::string KindOfArithmetic() {
  return std::format("cpu{}, {}, libtorch {}, maths {}", ProcessorModel(), at::get_cpu_capability(),
                     TORCH_VERSION, kMathsVersion);
}

}  // namespace swarmflow::training
