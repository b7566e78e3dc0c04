#pragma once

#include "workflows/run.h"

namespace swarmflow::training {

// Keeps the worker pool up to date until it is canceled: watches for workers, checks each one, and listens
// for those that are leaving.
Task<> DiscoverWorkers(Run& run);

// Waits briefly for a fresh list of the workers. The watch looks only now and then, and it may have been
// running on a worker that has just died.
Task<> LookForWorkers(Run& run);

// Measures the links, with no worker in two measurements at once.
Task<> MeasureLinks(Run& run, std::vector<Links::Pair> pairs);

}  // namespace swarmflow::training
