#pragma once

#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {

// A user's model may call any of LibTorch's operations, whose bits can depend on the processor. This takes
// made-up values forward and backward through each different layer on the CPU, one layer at a time, and gives
// a digest of all the results.
std::string ProbeCustomModel(Config config, const Manifest& manifest);

}  // namespace swarmflow::training
