#pragma once

#include "workflows/checkpoints/checkpointer.h"
#include "workflows/steps/lanes.h"

namespace swarmflow::training {

// How long anything is waited for that the run could do without, while a worker waits to leave.
inline constexpr Duration kHurriedPatience = std::chrono::seconds(1);

// What the workers have, at the beginning of a placement.
struct Listing {
  std::vector<Holding> holdings;
  KeptByWorker kept;
};

// Begins the next placement: has each worker stop the last one, finish the decided update and say what it
// holds. It waits long only for a worker that may have the only copy of unsaved steps.
Task<Listing> ListHeldLayers(Run& run);

// The islands that have unsaved steps, and a layer that is in none of the holdings.
std::set<std::uint32_t> LostIslands(const Run& run, const std::vector<Holding>& holdings);

}  // namespace swarmflow::training
