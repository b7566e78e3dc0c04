#pragma once

#include "bench/figures.h"

namespace swarmflow::bench {

// "small-invert", "small-stored", "swarm-jax-invert" or "swarm-jax-stored", on two workers. With `peers`,
// which is the script that runs them, PyTorch's figure is beside ours.
Figures MeasureReversible(const fs::path& folder, const std::string& name, const fs::path& peers,
                          bool slow_disk_too);

// `name` is gpt2-small, gpt2-124m, gpt2-pipeline, smollm2-full or smollm2-lora. The peer is transformers or
// TRL, in both of its modes.
Figures MeasureTransformer(const fs::path& folder, const std::string& name, const fs::path& peers);

}  // namespace swarmflow::bench
