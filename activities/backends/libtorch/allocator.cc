#include "activities/backends/libtorch/allocator.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>

namespace swarmflow::training {
namespace {

// From this size on, malloc maps a block afresh each time.
constexpr int kMappedBytes = 32 << 20;
// A block of this size holds at least one huge page. A new worker faults those in ten times as fast.
constexpr std::size_t kHugePagedBytes = 4 << 20;

// It lies just before a tensor's values.
struct Header {
  void* block;
  std::size_t bytes;
};

Header& HeaderOf(void* values) { return static_cast<Header*>(values)[-1]; }

// Aligns the values within a block of plain malloc. glibc's posix_memalign looks for a larger block than it
// later frees, so a freed tensor's place does not fit the next of the same size, and the heap grows.
void* NewValues(std::size_t bytes) {
  auto* block = static_cast<std::uint8_t*>(::operator new(sizeof(Header) + c10::gAlignment + bytes));
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  void* values = block + sizeof(Header) + (-(address + sizeof(Header)) % c10::gAlignment);
  HeaderOf(values) = {block, bytes};
  constexpr std::size_t kPage = 4096;
  if (bytes >= kHugePagedBytes) madvise(block - (address % kPage), bytes + kPage, MADV_HUGEPAGE);
  return values;
}

void DeleteValues(void* values) { ::operator delete(HeaderOf(values).block); }

// Keeps large blocks for the next tensors of their size. Each step needs the same ones, and malloc would
// return them to the kernel, which clears every page again. What is in use and what is kept together stay
// within a twentieth above the most that has been in use.
class LargeBlocks {
 public:
  static constexpr std::size_t kLeastBytes = 1 << 20;

  // It is never destroyed, because threads may still compute when the process exits.
  static LargeBlocks& Get() {
    static LargeBlocks& blocks = *new LargeBlocks;
    return blocks;
  }

  void* Take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto same = std::ranges::find(kept_.rbegin(), kept_.rend(), bytes,
                                        [](void* each) { return HeaderOf(each).bytes; });
    void* values = nullptr;
    if (same == kept_.rend()) {
      const std::size_t most = std::max(most_used_, used_ + bytes);
      while (!kept_.empty() && used_ + bytes + kept_bytes_ > most + (most / 20)) DropOldest();
      values = NewValues(bytes);
    } else {
      values = *same;
      kept_.erase(std::next(same).base());
      kept_bytes_ -= bytes;
    }
    most_used_ = std::max(most_used_, used_ += bytes);
    return values;
  }

  void Give(void* values) {
    const std::scoped_lock lock(mutex_);
    kept_.push_back(values);
    used_ -= HeaderOf(values).bytes;
    kept_bytes_ += HeaderOf(values).bytes;
  }

  void Release(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    Drop(bytes);
  }

  void AddUser() {
    const std::scoped_lock lock(mutex_);
    ++users_;
  }

  void RemoveUser() {
    const std::scoped_lock lock(mutex_);
    Drop(kept_bytes_ / users_--);
  }

 private:
  void Drop(std::size_t bytes) {
    for (const std::size_t left = kept_bytes_ - std::min(bytes, kept_bytes_); kept_bytes_ > left;)
      DropOldest();
    most_used_ = used_ + kept_bytes_;
  }

  void DropOldest() {
    kept_bytes_ -= HeaderOf(kept_.front()).bytes;
    DeleteValues(kept_.front());
    kept_.pop_front();
  }

  std::mutex mutex_;
  std::deque<void*> kept_;
  std::size_t kept_bytes_ = 0;
  std::size_t used_ = 0;
  std::size_t most_used_ = 0;
  std::size_t users_ = 0;
};

class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &Free, at::kCPU};
    void* values = bytes < LargeBlocks::kLeastBytes ? NewValues(bytes) : LargeBlocks::Get().Take(bytes);
    return {values, values, &Free, at::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void Free(void* values) {
    if (values == nullptr) return;
    if (HeaderOf(values).bytes < LargeBlocks::kLeastBytes) {
      DeleteValues(values);
    } else {
      LargeBlocks::Get().Give(values);
    }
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

void ReleaseSpareMemory(std::size_t bytes) { LargeBlocks::Get().Release(bytes); }

SpareMemoryUser::SpareMemoryUser() { LargeBlocks::Get().AddUser(); }
SpareMemoryUser::~SpareMemoryUser() { LargeBlocks::Get().RemoveUser(); }

}  // namespace swarmflow::training
