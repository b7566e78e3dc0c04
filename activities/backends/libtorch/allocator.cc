#include "activities/backends/libtorch/allocator.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>

namespace swarmflow::training {
namespace {

// From this size on, a block is mapped afresh each time, and so each of its pages costs a fault.
constexpr int kMappedBytes = 32 << 20;

void AskForHugePages(std::uint8_t* block, std::size_t bytes) {
  constexpr std::size_t kPage = 4096;
  madvise(block - (reinterpret_cast<std::uintptr_t>(block) % kPage), bytes, MADV_HUGEPAGE);
}

// Aligns tensors within blocks of plain malloc. glibc's posix_memalign looks for a larger block than it later
// frees, so a freed tensor's place does not fit the next of the same size, and the heap grows.
class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &Free, at::kCPU};
    auto* block = static_cast<std::uint8_t*>(::operator new(bytes + c10::gAlignment));
    const std::size_t offset = c10::gAlignment - (reinterpret_cast<std::uintptr_t>(block) % c10::gAlignment);
    block[offset - 1] = static_cast<std::uint8_t>(offset);
    if (bytes >= kMappedBytes) AskForHugePages(block, bytes);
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
  at::set_num_threads(1);
  mallopt(M_MMAP_THRESHOLD, kMappedBytes);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
  c10::SetCPUAllocator(new TensorAllocator);  // Threads may still compute when the process exits.
}

}  // namespace swarmflow::training
