#pragma once

#include <expected>
#include <optional>
#include <string>
#include <vector>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

struct Verdict {
  v1::Decision decision;
  double loss = 0;
  double gradient_norm = 0;  // Of the whole model, before clipping.
  std::optional<double> reconstruction_error;
};

double LearningRate(const Config& config, std::int64_t step);

// Decides a step from its stages' summaries, in order, or says why it must not be applied. Sums run
// in the order of parameters and microbatches, so the cut into stages leaves no trace in them.
std::expected<Verdict, std::string> Decide(const Config& config, std::int64_t step,
                                           const std::vector<v1::StepSummary>& summaries);

}  // namespace swarmflow::training
