#pragma once

#include "bench/figures.h"

namespace swarmflow::bench {

// "small-invert", "small-stored", "swarm-jax-invert" or "swarm-jax-stored", on two workers. With `peers`,
// which is the script that runs them, PyTorch's figure is beside ours.
Figures MeasureTraining(const fs::path& folder, const std::string& name, const fs::path& peers,
                        bool slow_disk_too);

}  // namespace swarmflow::bench
