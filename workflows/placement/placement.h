#pragma once

#include "common/time.h"
#include "workflows/placement/planner.h"

namespace swarmflow::training {

// The current placement: its number, and where it has put the layers.
class Placement {
 public:
  explicit Placement(v1::PlacementState& state) : state_(state) {}

  [[nodiscard]] std::uint32_t Number() const { return state_.number(); }
  // The last plan that was loaded. Live says whether its stages can still be used.
  [[nodiscard]] const v1::Plan& GetPlan() const { return state_.plan(); }
  [[nodiscard]] bool Live() const { return state_.live(); }
  // The kind of arithmetic that the run began on. It is empty before the first plan.
  [[nodiscard]] const std::string& Kind() const { return state_.kind(); }

  void BeginAfter(std::uint32_t number) { state_.set_number(number); }
  void End() { state_.set_live(false); }
  // The last step's lanes stay of use only if that was interrupted, and is still `next`.
  void BeginNext(const v1::BegunStep& next) {
    state_.set_number(Number() + 1);
    if (state_.begun().placement() == 0 || !HasBegun(next)) ForgetStep();
    if (state_.has_begun()) state_.mutable_begun()->clear_shares();
  }
  // Says whether every stage is of the kind that the run began on.
  bool RecordLoaded(v1::Plan plan) {
    if (Kind().empty()) state_.set_kind(plan.pipelines(0).stages(0).worker().arithmetic());
    *state_.mutable_plan() = std::move(plan);
    state_.set_live(true);
    return std::ranges::all_of(StagesOf(GetPlan()), [&](const v1::StagePlan& stage) {
      return stage.worker().arithmetic() == Kind();
    });
  }

  // The last step that the stages were asked for.
  [[nodiscard]] const v1::BegunStep& Begun() const { return state_.begun(); }
  // Whether an operator has changed that step since. The stages would only repeat their answers.
  [[nodiscard]] bool HasBegunAnother(const v1::BegunStep& next) const {
    return state_.has_begun() && Begun().step() == next.step() && !HasBegun(next);
  }
  void BeginStep(v1::BegunStep next) {
    next.set_placement(Number());
    if (!HasBegun(next)) *state_.mutable_begun() = std::move(next);
  }
  void SetShares(const std::vector<v1::LaneShare>& shares) {
    if (!shares.empty()) state_.mutable_begun()->mutable_shares()->Assign(shares.begin(), shares.end());
  }
  void EndStep() { state_.mutable_begun()->clear_placement(); }
  void ForgetStep() { state_.clear_begun(); }

  // The run waits while its workers allow no plan.
  [[nodiscard]] bool Waiting() const { return state_.waiting_time_ms() != 0; }
  [[nodiscard]] Duration Waited(TimePoint now) const {
    return Waiting() ? now - FromMillis(state_.waiting_time_ms()) : Duration(0);
  }
  void BeginWaiting(TimePoint now) {
    if (!Waiting()) state_.set_waiting_time_ms(ToMillis(now));
  }
  void EndWaiting() { state_.clear_waiting_time_ms(); }

  // Each move for speed that follows another closely doubles the number of steps until the next.
  [[nodiscard]] bool CoolingDown(std::int64_t step) const {
    return state_.moves() > 0 && step - state_.moved_step() < Cooldown();
  }
  void RecordMoveForSpeed(std::int64_t step) {
    state_.set_moves(step - state_.moved_step() > 64 * Cooldown() ? 1 : state_.moves() + 1);
    state_.set_moved_step(step);
  }

 private:
  [[nodiscard]] bool HasBegun(const v1::BegunStep& step) const {
    return state_.has_begun() && Begun().step() == step.step() && Begun().draw() == step.draw() &&
           Begun().loss_scale() == step.loss_scale();
  }
  [[nodiscard]] std::int64_t Cooldown() const { return std::int64_t{4} << std::min(state_.moves(), 16U); }

  v1::PlacementState& state_;
};

}  // namespace swarmflow::training
