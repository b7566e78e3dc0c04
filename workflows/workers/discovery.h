#pragma once

#include "workflows/state/run.h"

namespace swarmflow::training {

// Keeps the roster up to date until it is canceled: watches for workers, checks each one, and listens for
// those that are leaving.
Task<> DiscoverWorkers(Run& run);

}  // namespace swarmflow::training
