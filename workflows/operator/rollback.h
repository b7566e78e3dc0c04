#pragma once

#include <optional>

#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// An operator's rollback. It is first asked for, then under way, and ends when its step has been saved.
// Nothing is given up before that, so undoing it is a rollback to the furthest step.
class Rollback {
 public:
  explicit Rollback(v1::RollbackState& state) : state_(state) {}

  [[nodiscard]] std::optional<std::int64_t> Asked() const {
    return state_.has_asked() ? std::optional(state_.asked()) : std::nullopt;
  }
  [[nodiscard]] bool UnderWay() const { return state_.has_target(); }
  // The last step that counts. The checkpoints of later steps are kept only for undoing the rollback.
  [[nodiscard]] std::int64_t StepLimit() const { return UnderWay() ? state_.target() : INT64_MAX; }

  void Ask(std::int64_t step) { state_.set_asked(step); }
  void Undo(std::int64_t furthest_step) {
    state_.clear_asked();
    state_.clear_redraws();
    if (UnderWay()) Ask(furthest_step);
  }
  // The step after the target is to get other samples.
  void RedrawAfterwards() { state_.set_redraws(state_.redraws() + 1); }

  void Begin() {
    state_.set_target(state_.asked());
    state_.clear_asked();
  }
  // Gives how many redraws were asked for.
  std::uint32_t End() {
    const std::uint32_t redraws = state_.redraws();
    state_.Clear();
    return redraws;
  }

 private:
  v1::RollbackState& state_;
};

}  // namespace swarmflow::training
