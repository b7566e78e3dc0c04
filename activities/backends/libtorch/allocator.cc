#include "activities/backends/libtorch/allocator.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <malloc.h>

#include <cstdlib>

namespace swarmflow::training {
namespace {

// Aligns tensors within blocks of plain malloc. glibc's posix_memalign looks for a larger block than it later
// frees, so a freed tensor's place does not fit the next of the same size, and the heap grows.
class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &Free, at::kCPU};
    auto* block = static_cast<std::uint8_t*>(::operator new(bytes + c10::gAlignment));
    const std::size_t offset = c10::gAlignment - (reinterpret_cast<std::uintptr_t>(block) % c10::gAlignment);
    block[offset - 1] = static_cast<std::uint8_t>(offset);
    return {block + offset, block + offset, &Free, at::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void Free(void* data) {
    if (auto* values = static_cast<std::uint8_t*>(data)) ::operator delete(values - values[-1]);
  }
};

}  // namespace

void PrepareProcess() {
  for (const char* name :
       {"OMP_DYNAMIC", "OMP_THREAD_LIMIT", "MKL_CBWR", "MKL_DOMAIN_NUM_THREADS", "MKL_DYNAMIC",
        "MKL_ENABLE_INSTRUCTIONS", "DNNL_CPU_ISA_HINTS", "DNNL_DEFAULT_FPMATH_MODE", "DNNL_MAX_CPU_ISA",
        "ONEDNN_CPU_ISA_HINTS", "ONEDNN_DEFAULT_FPMATH_MODE", "ONEDNN_MAX_CPU_ISA", "NVIDIA_TF32_OVERRIDE",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"}) {
    unsetenv(name);
  }
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  c10::SetCPUAllocator(new TensorAllocator);  // Threads may still compute when the process exits.
}

void UseThreads(int count) {
  // A thread's first use of LibTorch adopts the count that any other thread set last. Get that over with.
  at::internal::lazy_init_num_threads();
  at::set_num_threads(count);
}

}  // namespace swarmflow::training
