#pragma once

#include "activities/backends/backend.h"
#include "activities/storage/roots.h"
#include "activities/transport/transport.h"

namespace swarmflow::training {

struct Memory {
  std::uint64_t bytes = 0;       // The device's.
  std::uint64_t host_bytes = 0;  // For an accelerator, its host's.
};

// What a worker offers the runs that it hosts.
struct WorkerResources {
  Roots roots;
  const Backend& backend;
  int cores = 1;
  Memory memory;
};

}  // namespace swarmflow::training
