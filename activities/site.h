#pragma once

#include "activities/storage/roots.h"
#include "activities/transport.h"

namespace swarmflow::training {

// What a worker offers the runs that it hosts.
struct Site {
  Roots roots;
  int cores = 1;
  std::uint64_t memory_bytes = 0;
  std::string arithmetic;
};

}  // namespace swarmflow::training
