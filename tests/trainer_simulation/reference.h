#pragma once

#include <functional>
#include <map>
#include "swarmflow/training/config.h"
#include "tests/trainer_simulation/hash_model.h"

namespace swarmflow::trainer_simulation {

struct ReferenceRun {
  Weights weights;
  std::vector<double> losses;
  std::map<std::int64_t, double> validations;
};

// What the operator and the loop have chosen for each step.
struct Choices {
  std::function<std::uint32_t(std::int64_t step)> draw;
  std::function<std::optional<double>(std::int64_t step, double loss)> rate;  // Empty skips the update.
};

// The same training with nothing going wrong, written from the manual alone.
ReferenceRun TrainUndisturbed(const training::Config& config, std::int64_t last_step, const Choices& choices);

}  // namespace swarmflow::trainer_simulation
