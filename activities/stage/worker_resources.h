#pragma once

#include "activities/backends/backend.h"
#include "activities/storage/roots.h"
#include "activities/transport/transport.h"

namespace swarmflow::training {

// What a worker offers the runs that it hosts.
struct WorkerResources {
  Roots roots;
  const Backend& backend;
  int cores = 1;
  std::uint64_t memory_bytes = 0;
};

}  // namespace swarmflow::training
