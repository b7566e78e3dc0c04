#pragma once

#include "activities/backends/libtorch/device.h"
#include "activities/storage/roots.h"
#include "activities/transport/transport.h"

namespace swarmflow::training {

// What a worker offers the runs that it hosts.
struct WorkerResources {
  Roots roots;
  Device device;
  int cores = 1;
  std::uint64_t memory_bytes = 0;
};

}  // namespace swarmflow::training
