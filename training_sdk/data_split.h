#pragma once

#include <algorithm>
#include <cstdint>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// How data is divided. In a row of tokens, training samples come from its front. The rest, or else the
// validation file, is cut into windows that overlap by one token, and evenly spaced ones among them, up to
// eval.max_tokens, are validated on. Examples are divided when they are prepared, and each of their rows is a
// sample.
struct DataSplit {
  DataSplit(const Config& config, const v1::RunIdentity& run) : context(config.model.context) {
    training = static_cast<std::int64_t>(run.tokens().count());
    held_out = static_cast<std::int64_t>(run.validation().count());
    samples = static_cast<std::int64_t>(run.tokens().rows());
    if (samples > 0) {
      const std::int64_t rows = config.RowsPerStep();
      steps_per_epoch = (samples + rows - 1) / rows;
      tokens_per_step = training / steps_per_epoch;
      windows = static_cast<std::int64_t>(run.validation().rows());
      held_out_targets = static_cast<std::int64_t>(run.validation().targets());
    } else {
      CutIntoWindows(config, run.has_validation());
    }
    batches = (windows + config.batch.microbatch_size - 1) / config.batch.microbatch_size;
  }

  void CutIntoWindows(const Config& config, bool has_validation_file) {
    if (!has_validation_file) {
      held_out = static_cast<std::int64_t>(static_cast<double>(training) * config.data.validation_fraction);
      training -= held_out;
      first_held_out = training;
    }
    available_windows = std::max<std::int64_t>(held_out - 1, 0) / context;
    windows = std::min(available_windows, std::max<std::int64_t>(config.eval.max_tokens / context, 1));
    held_out_targets = windows * context;
    tokens_per_step = config.TokensPerStep();
  }

  [[nodiscard]] std::int64_t WindowStart(std::int64_t window) const {
    // In two parts, because the plain product could overflow.
    const std::int64_t spaced =
        (available_windows / windows * window) + (available_windows % windows * window / windows);
    return first_held_out + (spaced * context);
  }

  std::int64_t context;
  std::int64_t training = 0;
  std::int64_t held_out = 0;
  std::int64_t first_held_out = 0;
  std::int64_t available_windows = 0;
  std::int64_t windows = 0;  // Or rows of examples.
  std::int64_t held_out_targets = 0;
  std::int64_t batches = 0;
  std::int64_t tokens_per_step = 0;  // On average, without padding.
  // These two are 0 without examples.
  std::int64_t samples = 0;
  std::int64_t steps_per_epoch = 0;
};

}  // namespace swarmflow::training
