#include "workflows/steps/weights.h"

#include <format>

#include "common/repeated.h"

namespace swarmflow::training {
namespace {

// It keeps the state within one payload.
constexpr int kMaxRecentLosses = 20'000;

}  // namespace

v1::WeightsId Weights::Id() const {
  v1::WeightsId id;
  id.set_lineage(state_.lineage());
  id.set_version(Step());
  return id;
}

std::optional<double> Weights::Loss() const {
  const std::int64_t behind = FurthestStep() - Step() + 1;
  if (behind > state_.recent_losses_size()) return std::nullopt;
  return *(state_.recent_losses().end() - behind);
}

const v1::Decision* Weights::LastDecision() const {
  return state_.has_decision() ? &state_.decision() : nullptr;
}

const v1::Decision* Weights::TakeUnsentDecision() {
  if (state_.decision_scheduled()) return nullptr;
  state_.set_decision_scheduled(true);
  return LastDecision();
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

void Weights::Advance(v1::Decision decision, const StepResult& result) {
  state_.set_learning_rate(decision.learning_rate());
  state_.set_gradient_norm(result.gradient_norm);
  if (result.reconstruction_error) state_.set_reconstruction_error(*result.reconstruction_error);
  *state_.mutable_decision() = std::move(decision);
  state_.set_decision_scheduled(false);
  state_.set_step(Step() + 1);
}

void Weights::GoBackTo(std::int64_t step) {
  state_.clear_decision();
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
