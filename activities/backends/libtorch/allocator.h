#pragma once
#include <cstddef>
#include <cstdint>

namespace swarmflow::training {

// Call it first in main. It keeps LibTorch's own operations to one thread each, the environment's settings
// for its libraries from changing their results, and the allocator from wasting memory or returning each
// large tensor to the kernel.
void PrepareProcess();

// Frees the blocks that the allocator keeps for later tensors, or that many bytes of them. Taking pages from
// the kernel again is slow.
void ReleaseSpareMemory(std::size_t bytes = SIZE_MAX);

// Something whose work those blocks are kept for, such as a layer. When one of n goes, so does an nth of
// them.
class SpareMemoryUser {
 public:
  SpareMemoryUser();
  SpareMemoryUser(const SpareMemoryUser&) = delete;
  SpareMemoryUser& operator=(const SpareMemoryUser&) = delete;
  ~SpareMemoryUser();
};

}  // namespace swarmflow::training
