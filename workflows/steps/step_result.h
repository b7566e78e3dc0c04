#pragma once

// From the stages' summaries of a step to the update that they are told to make. These functions are pure.

#include <expected>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "workflows/steps/recipes.h"

namespace swarmflow::training {

struct StepResult {
  double loss = 0;
  double gradient_norm = 0;           // Of the whole model, before clipping.
  std::vector<double> squared_norms;  // By layer.
  std::optional<double> reconstruction_error;
};

using StepResults = std::map<std::uint32_t, StepResult>;  // By island.

// The mean of the islands' losses and squared norms.
StepResult MeanOf(const StepResults& results);

// Why a step must not be applied.
struct BadStep {
  enum class Kind : std::uint8_t { kNotFinite, kReplicasDiffer };

  Kind kind = Kind::kNotFinite;
  std::string message;
  // The workers where finite numbers first became others, or that a majority of replicas contradicts.
  std::vector<std::uint64_t> suspects;
};

// For one island. `summaries` are in the plan's order, and so are `shares`, if the step has any. Sums run in
// the order of parameters and microbatches, so the plan leaves no trace in them.
std::expected<StepResult, BadStep> CombineSummaries(const Config& config, std::int64_t step,
                                                    const v1::Plan& plan,
                                                    std::span<const v1::StepSummary> summaries,
                                                    std::span<const v1::LaneShare> shares = {});

v1::Decision Decide(const Config& config, std::int64_t step, const StepResult& result, const Recipe& recipe);

}  // namespace swarmflow::training
