#pragma once

#include <expected>
#include <optional>

#include "workflows/steps/step_result.h"

namespace swarmflow::training {

// Which version of the weights the workers hold, and how far the run has come. The two differ while steps are
// being computed again.
class Weights {
 public:
  explicit Weights(v1::WeightsState& state) : state_(state) {}

  // How many updates the weights hold, once the last decision has been applied.
  [[nodiscard]] std::int64_t Step() const { return state_.step(); }
  // How many steps the loop has decided.
  [[nodiscard]] std::int64_t FurthestStep() const { return state_.furthest_step(); }
  [[nodiscard]] bool Behind() const { return Step() < FurthestStep(); }
  [[nodiscard]] v1::WeightsId Id() const;
  // The loss of the step that led to Step(), if it is still known.
  [[nodiscard]] std::optional<double> Loss() const;
  [[nodiscard]] const v1::WeightsState& Figures() const { return state_; }

  // The decision that led to Step(), or null. The second gives it only once, to whoever will send it to the
  // stages.
  [[nodiscard]] const v1::Decision* LastDecision() const;
  const v1::Decision* TakeUnsentDecision();

  void BeginAt(std::int64_t step);
  // The loop has decided another step, which had this loss.
  void AddStep(double loss);
  // Takes the loss of a step that has been computed again, and says whether it replaces another. In a run
  // that is reproducible, another loss than the recorded one is an error.
  std::expected<bool, std::string> RecordRecomputed(double loss);
  void Advance(v1::Decision decision, const StepResult& result);

  // Starts another lineage from a stored step.
  void GoBackTo(std::int64_t step);
  void GiveUpStepsAfter(std::int64_t step);
  void ForgetLossesBefore(std::int64_t step);

  [[nodiscard]] bool Reproducible() const { return !state_.irreproducible(); }
  void LoseReproducibility() { state_.set_irreproducible(true); }

 private:
  v1::WeightsState& state_;
};

}  // namespace swarmflow::training
