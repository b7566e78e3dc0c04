#pragma once

#include "common/time.h"

namespace swarmflow {

// From now on, the first SIGINT, SIGTERM or SIGHUP asks the program to stop instead of killing it.
// The same signal a second time kills it.
void CatchStopSignals();

// Waits until a stop is asked for, or `patience` runs out, and says whether one has been.
bool WaitForStop(Duration patience);

}  // namespace swarmflow
