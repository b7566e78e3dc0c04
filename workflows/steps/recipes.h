#pragma once

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// The loop's choice for one step.
struct Recipe {
  double learning_rate = 0;
  double clip = 0;
  bool skip = false;
};

// What it takes to compute each past step again without asking the loop: its samples, its rate and its clip.
// Only changes that the configuration does not predict take room.
class Recipes {
 public:
  // Past this many, the oldest stretch is forgotten. It covers more than two of the longest gaps between
  // checkpoints.
  static constexpr int kMaxStretches = 10'000;

  explicit Recipes(v1::RecipesState& state) : state_(state) {}

  // `config` is that step's. Steps are recorded in order.
  void Record(const Config& config, std::int64_t step, const Recipe& recipe);
  [[nodiscard]] Recipe At(const Config& config, std::int64_t step) const;
  // No step before this one can be computed again.
  [[nodiscard]] std::int64_t FirstKnownStep() const { return state_.first_known_step(); }
  void GiveUpStepsAfter(std::int64_t step);

  // Gives a step other samples. DrawAt counts how often that has been done.
  void Redraw(std::int64_t step) { state_.add_redrawn_steps(step); }
  [[nodiscard]] std::uint32_t DrawAt(std::int64_t step) const;
  [[nodiscard]] int RedrawCount() const { return state_.redrawn_steps_size(); }

 private:
  v1::RecipesState& state_;
};

}  // namespace swarmflow::training
