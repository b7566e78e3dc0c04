#pragma once

// What a run's tasks, taken together, mean to matching.

#include <functional>
#include <optional>

#include "history/machine/transition.h"

namespace swarmflow::history {

struct QueueWait {
  int tasks = 0;
  TimePoint since = kNever;
};
using QueueWaits = std::map<QueueKey, QueueWait>;

// What the run waits for, if it could wait outside memory: none of its tasks is with a worker or tied to one.
std::optional<QueueWaits> WaitsIfParkable(const Run& run);

// Takes back every offer of a parkable run. Resume makes them again.
std::vector<pb::TaskToken> Park(Run& run);

// Matching has forgotten the tasks of the queues for which `lost` holds.
void OfferAgain(Transition& change, const std::function<bool(const std::string& task_queue)>& lost);

// Heartbeats had no way to us, so their absence is not held against the workers.
void RestartTimeouts(Transition& change);

}  // namespace swarmflow::history
