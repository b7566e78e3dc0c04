#pragma once

// What this process may use of its machine, within its container's limits.

#include <cstdint>

namespace swarmflow::training {

int UsableCores();
std::uint64_t UsableMemory();

}  // namespace swarmflow::training
