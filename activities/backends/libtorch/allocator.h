#pragma once

namespace swarmflow::training {

// Call it first in main. It keeps LibTorch's own operations to one thread each, the environment's settings
// for its libraries from changing their results, and the allocator from wasting memory or returning each
// large tensor to the kernel.
void PrepareProcess();

// Frees the blocks that the allocator keeps for later tensors.
void ReleaseSpareMemory();

}  // namespace swarmflow::training
