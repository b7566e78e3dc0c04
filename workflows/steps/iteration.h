#pragma once

#include <optional>

#include "swarmflow/training/swarm.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// The loop's current iteration: where it began, and what it has been told since. If the run has to continue
// as new in the middle of one, the loop's code starts that iteration again and gets the same answers from
// here.
class Iteration {
 public:
  explicit Iteration(v1::IterationState& state) : state_(state), step_(state.first_step()) {}

  // The step as the loop sees it.
  [[nodiscard]] std::int64_t Step() const { return step_; }
  [[nodiscard]] const std::string& LoopState() const { return state_.loop_state(); }

  [[nodiscard]] std::optional<Gradients> RecordedGradients() const {
    if (!state_.has_gradients()) return std::nullopt;
    const v1::IterationState::Gradients& kept = state_.gradients();
    return Gradients{kept.loss(), kept.norm(), {kept.layer_norms().begin(), kept.layer_norms().end()}};
  }
  // Whether the loop has the gradients of the step that starts from `step` updates.
  [[nodiscard]] bool HasGradientsOf(std::int64_t step) const {
    return state_.has_gradients() && state_.first_step() == step;
  }
  void RecordGradients(const Gradients& gradients) {
    v1::IterationState::Gradients& kept = *state_.mutable_gradients();
    kept.set_loss(gradients.loss);
    kept.set_norm(gradients.norm);
    kept.mutable_layer_norms()->Assign(gradients.layer_norms.begin(), gradients.layer_norms.end());
  }

  // These two are about Step().
  [[nodiscard]] std::optional<double> RecordedValidationLoss() const {
    const auto found = state_.validation_losses().find(step_);
    return found == state_.validation_losses().end() ? std::nullopt : std::optional(found->second);
  }
  void RecordValidationLoss(double loss) { (*state_.mutable_validation_losses())[step_] = loss; }

  void Advance() { ++step_; }
  // Begins the next iteration, with the loop's own state as JSON.
  void Begin(std::string loop_state) {
    const std::optional<double> loss = RecordedValidationLoss();
    BeginAt(step_);
    if (loss) RecordValidationLoss(*loss);
    state_.set_loop_state(std::move(loop_state));
  }
  // Begins one at another step. The loop's state stays.
  void BeginAt(std::int64_t step) {
    state_.set_first_step(step_ = step);
    state_.clear_gradients();
    state_.clear_validation_losses();
  }

 private:
  v1::IterationState& state_;
  std::int64_t step_;
};

}  // namespace swarmflow::training
