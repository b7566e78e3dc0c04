#include "workflows/steps/recipes.h"

#include "common/repeated.h"
#include "swarmflow/training/swarm.h"

namespace swarmflow::training {

void Recipes::Record(const Config& config, std::int64_t step, const Recipe& recipe) {
  v1::Recipe next;
  if (recipe.learning_rate != LearningRateAt(config, step)) next.set_learning_rate(recipe.learning_rate);
  if (recipe.clip != config.optimizer.clip) next.set_clip(recipe.clip);
  next.set_skip(recipe.skip);
  v1::Recipe last = state_.stretches().empty() ? v1::Recipe() : *state_.stretches().rbegin();
  last.clear_first_step();
  if (next.SerializeAsString() == last.SerializeAsString()) return;

  next.set_first_step(step);
  *state_.add_stretches() = std::move(next);
  if (state_.stretches_size() <= kMaxStretches) return;
  KeepLast(*state_.mutable_stretches(), kMaxStretches);
  state_.set_first_known_step(state_.stretches(0).first_step());
}

Recipe Recipes::At(const Config& config, std::int64_t step) const {
  const auto after = std::ranges::upper_bound(state_.stretches(), step, {}, &v1::Recipe::first_step);
  const v1::Recipe& stretch =
      after == state_.stretches().begin() ? v1::Recipe::default_instance() : *std::prev(after);
  return {stretch.has_learning_rate() ? stretch.learning_rate() : LearningRateAt(config, step),
          stretch.has_clip() ? stretch.clip() : config.optimizer.clip, stretch.skip()};
}

void Recipes::GiveUpStepsAfter(std::int64_t step) {
  erase_if(*state_.mutable_stretches(),
           [&](const v1::Recipe& stretch) { return stretch.first_step() >= step; });
  state_.set_first_known_step(std::min(step, state_.first_known_step()));
}

std::uint32_t Recipes::DrawAt(std::int64_t step) const {
  return static_cast<std::uint32_t>(std::ranges::count(state_.redrawn_steps(), step));
}

}  // namespace swarmflow::training
