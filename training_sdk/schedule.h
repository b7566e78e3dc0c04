#pragma once

#include "swarmflow/training/config.h"

namespace swarmflow::training {

// Where more steps raise a schedule that has decayed, this gives the rate that a ramp from `step` starts
// from. It is 0 if no ramp is needed.
double RampStart(const Config& before, const Config& after, std::int64_t step);

}  // namespace swarmflow::training
