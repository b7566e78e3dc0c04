#pragma once

#include <string>

namespace swarmflow::training {

// Call it first in main. It keeps the environment's settings for OpenMP and MKL from changing results,
// and the allocator from returning each large tensor to the kernel.
void PrepareProcess();

// Sets how many threads one operation uses, for operations that this thread starts.
void UseThreads(int count);

// Names all that decides the bits of a result here: the processor, the library and our own maths.
std::string KindOfArithmetic();

}  // namespace swarmflow::training
