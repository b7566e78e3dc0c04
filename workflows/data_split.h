#pragma once

#include <algorithm>
#include <cstdint>

#include "swarmflow/training/config.h"

namespace swarmflow::training {

// How a corpus is divided. Training samples come from its front. The rest is cut into windows that
// overlap by one token, and evenly spaced ones among them, up to eval.max_tokens, are validated on.
struct DataSplit {
  DataSplit(const Config& config, std::int64_t tokens)
      : context(config.model.context),
        held_out(static_cast<std::int64_t>(static_cast<double>(tokens) * config.data.validation_fraction)),
        training(tokens - held_out),
        available_windows(std::max<std::int64_t>(held_out - 1, 0) / context),
        windows(std::min(available_windows, std::max<std::int64_t>(config.eval.max_tokens / context, 1))),
        batches((windows + config.batch.microbatch_size - 1) / config.batch.microbatch_size) {}

  [[nodiscard]] std::int64_t WindowStart(std::int64_t window) const {
    // In two parts, because the plain product could overflow.
    const std::int64_t spaced =
        (available_windows / windows * window) + (available_windows % windows * window / windows);
    return training + (spaced * context);
  }

  std::int64_t context;
  std::int64_t held_out;
  std::int64_t training;
  std::int64_t available_windows;
  std::int64_t windows;
  std::int64_t batches;
};

}  // namespace swarmflow::training
