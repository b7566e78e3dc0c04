#pragma once

namespace swarmflow::training {

// Call it first in main. It keeps the environment's settings for OpenMP, MKL, oneDNN and cuBLAS from changing
// results, and the allocator from wasting memory or returning each large tensor to the kernel.
void PrepareProcess();

// Sets how many threads one operation uses, for operations that this thread starts.
void UseThreads(int count);

}  // namespace swarmflow::training
