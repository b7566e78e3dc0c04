#include "workflows/steps/weights.h"

#include <format>

#include "common/repeated.h"

namespace swarmflow::training {
namespace {

// It keeps the state within one payload.
constexpr int kMaxRecentLosses = 20'000;

}  // namespace

const v1::IslandState& Weights::Island(std::uint32_t island) const {
  return std::cmp_less(island, state_.islands_size()) ? state_.islands(static_cast<int>(island))
                                                      : v1::IslandState::default_instance();
}

v1::IslandState& Weights::MutableIsland(std::uint32_t island) {
  while (std::cmp_less_equal(state_.islands_size(), island)) state_.add_islands();
  return *state_.mutable_islands(static_cast<int>(island));
}

v1::WeightsId Weights::Id(std::uint32_t island) const {
  v1::WeightsId id;
  id.set_lineage(Lineage() + Island(island).restarts());
  id.set_version(StepOf(island));
  return id;
}

std::optional<double> Weights::Loss() const {
  const std::int64_t behind = FurthestStep() - Step() + 1;
  if (behind > state_.recent_losses_size()) return std::nullopt;
  return *(state_.recent_losses().end() - behind);
}

const v1::Decision* Weights::LastDecision(std::uint32_t island) const {
  return Island(island).has_decision() ? &Island(island).decision() : nullptr;
}

const v1::Decision* Weights::TakeUnsentDecision(std::uint32_t island) {
  if (Island(island).decision_scheduled()) return nullptr;
  MutableIsland(island).set_decision_scheduled(true);
  return LastDecision(island);
}

void Weights::BeginAt(std::int64_t step) {
  state_.set_step(step);
  state_.set_furthest_step(step);
}

void Weights::AddStep(double loss) {
  state_.add_recent_losses(loss);
  KeepLast(*state_.mutable_recent_losses(), kMaxRecentLosses);
  state_.set_furthest_step(FurthestStep() + 1);
}

std::expected<bool, std::string> Weights::RecordRecomputed(double loss) {
  // Two recomputations agree, with an operator's resume between them, so it is the record that is wrong.
  if (state_.has_disputed_loss() && state_.disputed_loss() == loss) LoseReproducibility();
  const std::int64_t behind = FurthestStep() - Step();
  double* recorded =
      behind <= state_.recent_losses_size() ? &*(state_.mutable_recent_losses()->end() - behind) : &loss;
  if (*recorded != loss && Reproducible()) {
    state_.set_disputed_loss(loss);
    return std::unexpected(
        std::format("step {} was computed again with a loss of {}, and had {} before; a worker's "
                    "hardware or copy of the data may be faulty, so replace it",
                    Step() + 1, loss, *recorded));
  }
  state_.set_steps_recomputed(state_.steps_recomputed() + 1);
  return std::exchange(*recorded, loss) != loss;
}

void Weights::SetDecisions(const Decisions& decisions) {
  for (const auto& [island, decision] : decisions) {
    *MutableIsland(island).mutable_decision() = decision;
    MutableIsland(island).clear_decision_scheduled();
  }
}

void Weights::Advance(const Decisions& decisions, const StepResults& results) {
  const StepResult mean = MeanOf(results);
  state_.set_learning_rate(decisions.begin()->second.learning_rate());
  state_.set_gradient_norm(mean.gradient_norm);
  if (mean.reconstruction_error) state_.set_reconstruction_error(*mean.reconstruction_error);
  for (const auto& [island, result] : results) MutableIsland(island).set_loss(result.loss);
  SetDecisions(decisions);
  state_.set_step(Step() + 1);
}

bool Weights::AdvanceLagging(const Decisions& decisions, const StepResults& results) {
  SetDecisions(decisions);
  state_.set_steps_recomputed(state_.steps_recomputed() + 1);
  state_.set_lagging_step(state_.lagging_step() + 1);
  if (state_.lagging_step() < Step()) return true;
  for (v1::IslandState& island : *state_.mutable_islands()) island.clear_lags();
  return !Reproducible() || std::ranges::all_of(results, [&](const auto& entry) {
    return entry.second.loss == Island(entry.first).loss();
  });
}

void Weights::LetLag(std::uint32_t island, std::int64_t step) {
  v1::IslandState& lagging = MutableIsland(island);
  lagging.clear_decision();
  lagging.set_restarts(lagging.restarts() + 1);
  lagging.set_lags(true);
  state_.set_lagging_step(step);
}

void Weights::GoBackTo(std::int64_t step) {
  for (v1::IslandState& island : *state_.mutable_islands()) {
    island.clear_decision();
    island.clear_lags();
  }
  state_.clear_lagging_step();
  state_.set_lineage(state_.lineage() + 1);
  state_.set_step(step);
}

void Weights::GiveUpStepsAfter(std::int64_t step) {
  const std::int64_t kept = std::max<std::int64_t>(state_.recent_losses_size() - (FurthestStep() - step), 0);
  state_.mutable_recent_losses()->Truncate(static_cast<int>(kept));
  state_.set_furthest_step(step);
}

void Weights::ForgetLossesBefore(std::int64_t step) {
  KeepLast(*state_.mutable_recent_losses(), FurthestStep() - step + 1);
}

}  // namespace swarmflow::training
