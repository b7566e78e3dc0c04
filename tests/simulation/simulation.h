#pragma once

#include "tests/simulation/cluster/database.h"

namespace swarmflow::simulation {

// Runs a cluster under faults, lets it finish without them, and checks the engine's promises. The seed
// decides everything: the cluster's shape, the workload, the faults and every delay.
Outcome Simulate(std::uint64_t seed, Sabotage sabotage = Sabotage::kNone);

}  // namespace swarmflow::simulation
