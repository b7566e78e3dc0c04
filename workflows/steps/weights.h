#pragma once

#include <expected>
#include <optional>

#include "workflows/steps/step_result.h"

namespace swarmflow::training {

// Which version of the weights the workers hold, and how far the run has come. The two differ while steps are
// being computed again.
class Weights {
 public:
  using Decisions = std::map<std::uint32_t, v1::Decision>;  // By island.

  explicit Weights(v1::WeightsState& state) : state_(state) {}

  // How many updates the weights hold, once the last decision has been applied.
  [[nodiscard]] std::int64_t Step() const { return state_.step(); }
  // How many steps the loop has decided.
  [[nodiscard]] std::int64_t FurthestStep() const { return state_.furthest_step(); }
  [[nodiscard]] bool Behind() const { return Step() < FurthestStep(); }
  // Islands that have lost their weights lag, until they have computed their steps up to Step() again.
  [[nodiscard]] bool Lagging() const { return std::ranges::any_of(state_.islands(), &v1::IslandState::lags); }
  [[nodiscard]] bool HasLaggedSince(std::int64_t step) const {
    return Lagging() || state_.lagging_step() > step;
  }
  [[nodiscard]] bool Lags(std::uint32_t island) const { return Island(island).lags(); }
  [[nodiscard]] std::int64_t StepOf(std::uint32_t island) const {
    return Lags(island) ? state_.lagging_step() : Step();
  }
  [[nodiscard]] std::int64_t SlowestStep() const { return Lagging() ? state_.lagging_step() : Step(); }
  // It rises when the whole run goes back. An island's own also rises when that alone does.
  [[nodiscard]] std::uint32_t Lineage() const { return state_.lineage(); }
  [[nodiscard]] v1::WeightsId Id(std::uint32_t island) const;
  // The loss of the step that led to Step(), if it is still known.
  [[nodiscard]] std::optional<double> Loss() const;
  [[nodiscard]] const v1::WeightsState& Figures() const { return state_; }

  // The decision that led to an island's step, or null. The second gives it only once, to whoever will send
  // it to the stages.
  [[nodiscard]] const v1::Decision* LastDecision(std::uint32_t island) const;
  const v1::Decision* TakeUnsentDecision(std::uint32_t island);

  void BeginAt(std::int64_t step);
  // The loop has decided another step, which had this loss.
  void AddStep(double loss);
  // Takes the loss of a step that has been computed again, and says whether it replaces another. In a run
  // that is reproducible, another loss than the recorded one is an error.
  std::expected<bool, std::string> RecordRecomputed(double loss);
  // These take a decision and a result for each island that has computed the step.
  void Advance(const Decisions& decisions, const StepResults& results);
  // Says whether all is well: in a reproducible run, an island must catch up with the loss that it had there.
  bool AdvanceLagging(const Decisions& decisions, const StepResults& results);
  void LetLag(std::uint32_t island, std::int64_t step);

  // Starts another lineage from a stored step.
  void GoBackTo(std::int64_t step);
  void GiveUpStepsAfter(std::int64_t step);
  void ForgetLossesBefore(std::int64_t step);

  [[nodiscard]] bool Reproducible() const { return !state_.irreproducible(); }
  void LoseReproducibility() { state_.set_irreproducible(true); }

 private:
  [[nodiscard]] const v1::IslandState& Island(std::uint32_t island) const;
  v1::IslandState& MutableIsland(std::uint32_t island);
  void SetDecisions(const Decisions& decisions);

  v1::WeightsState& state_;
};

}  // namespace swarmflow::training
