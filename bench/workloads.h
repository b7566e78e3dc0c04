#pragma once

// The workflows that the engine is measured with. Every activity returns its 100-byte argument.

#include <vector>

#include "swarmflow/worker.h"

namespace swarmflow::bench {

inline constexpr const char* kQueue = "bench";
// The workflows of this queue ask for their activities to be local.
inline constexpr const char* kLocalQueue = "local";

// That many activities, one after another.
inline constexpr Workflow<void(int)> kChain{"Chain"};
// That many activities at once.
inline constexpr Workflow<void(int)> kFanOut{"FanOut"};
// That many steps of: 32 chains of 15, a barrier, and 8 at once. Within a chain, each result is awaited
// before its successor is scheduled.
inline constexpr Workflow<void(int)> kPipeline{"Pipeline"};
inline constexpr int kActivitiesInStep = (32 * 15) + 8;

// When each activity's body has run since the last call, in milliseconds.
inline constexpr Workflow<std::vector<double>()> kTakeCallTimes{"TakeCallTimes"};

void RegisterWorkflows(Worker& worker);
void RegisterActivities(Worker& worker);

}  // namespace swarmflow::bench
