#pragma once

#include <expected>
#include <optional>
#include <string>
#include <vector>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

struct StepDecision {
  v1::Decision decision;
  double loss = 0;
  double gradient_norm = 0;  // Of the whole model, before clipping.
  std::optional<double> reconstruction_error;
};

// Why a step must not be applied.
struct BadStep {
  enum class Kind : std::uint8_t { kNotFinite, kReplicasDiffer };

  Kind kind = Kind::kNotFinite;
  std::string message;
  // The workers where finite numbers first became others, or that a majority of replicas contradicts.
  std::vector<std::uint64_t> suspects;
};

double LearningRate(const Config& config, std::int64_t step);

// Decides a step from its stages' summaries, which are in the plan's order. Sums run in the order of
// parameters and microbatches, so the plan leaves no trace in them.
std::expected<StepDecision, BadStep> Decide(const Config& config, std::int64_t step, const v1::Plan& plan,
                                            const std::vector<v1::StepSummary>& summaries);

}  // namespace swarmflow::training
