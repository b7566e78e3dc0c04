#include "activities/stage/islands/outer_optimizer.h"

#include <algorithm>
#include <ranges>
#include "activities/stage/floats.h"

namespace swarmflow::training {
namespace {

OuterState::Values Freeze(std::string values) {
  return std::make_shared<const std::string>(std::move(values));
}

}  // namespace

OuterState OuterState::Begin(std::string weights) {
  const std::size_t size = weights.size();
  return {Freeze(std::move(weights)), Freeze(std::string(size, '\0')), Freeze({})};
}

void OuterState::FormGradient(const std::string& own_weights) {
  std::string difference = *shared;
  std::ranges::transform(FloatsIn(difference), FloatsIn(own_weights), FloatsIn(difference).begin(),
                         std::minus());
  gradient = Freeze(std::move(difference));
}

void OuterState::Merge(const IslandsConfig& config, const std::string& mean, bool averages,
                       std::string& own_weights) {
  gradient = Freeze({});
  if (mean.empty()) return;
  const auto rate = static_cast<float>(config.outer_lr);
  const auto decay = static_cast<float>(config.outer_momentum);
  std::string weights = *shared;
  std::string velocities = *momentum;
  for (const auto& [weight, velocity, slope, own] :
       std::views::zip(FloatsIn(weights), FloatsIn(velocities), FloatsIn(mean), FloatsIn(own_weights))) {
    if (!averages) velocity = (decay * velocity) + slope;
    weight -= averages ? slope : rate * (slope + (decay * velocity));
    own = (own + weight) / 2;
  }
  shared = Freeze(std::move(weights));
  momentum = Freeze(std::move(velocities));
}

}  // namespace swarmflow::training
