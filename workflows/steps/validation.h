#pragma once

#include <optional>
#include <span>

#include "swarmflow/v1/training_state.pb.h"
#include "training_sdk/data_split.h"

namespace swarmflow::training {

// The validation that is under way, and the last one's result.
class Validation {
 public:
  explicit Validation(v1::ValidationState& state) : state_(state) {}

  static bool Configured(const Config& config, std::int64_t step) {
    return step == config.steps || (config.eval.every_steps > 0 && step % config.eval.every_steps == 0);
  }

  void Ask(std::int64_t step) { state_.set_asked_step(step); }
  // A step that is being computed again is also validated at the configured interval, in case it is the best.
  [[nodiscard]] bool Due(const Config& config, std::int64_t step, bool recomputed) const {
    const bool asked = state_.has_asked_step() && state_.asked_step() == step;
    return !LossAt(step) && (asked || (recomputed && step > state_.step() && Configured(config, step)));
  }

  [[nodiscard]] std::optional<double> LastLoss() const {
    return state_.has_loss() ? std::optional(state_.loss()) : std::nullopt;
  }
  [[nodiscard]] std::optional<double> LossAt(std::int64_t step) const {
    return state_.step() == step ? LastLoss() : std::nullopt;
  }
  [[nodiscard]] std::int64_t BatchesDone() const { return state_.batches_done(); }

  // Takes the next batches' summed losses. After the last batch, it gives the mean loss.
  std::optional<double> AddBatches(std::int64_t step, const DataSplit& split,
                                   std::span<const double> loss_sums) {
    for (const double sum : loss_sums) state_.set_loss_sum(state_.loss_sum() + sum);
    state_.set_batches_done(state_.batches_done() + static_cast<std::uint32_t>(loss_sums.size()));
    if (state_.batches_done() < split.batches) return std::nullopt;
    state_.set_step(step);
    state_.set_loss(state_.loss_sum() / static_cast<double>(split.held_out_targets));
    DropBatches();
    return state_.loss();
  }

  // The weights have become those of `step`, by an update or by going back.
  void OnWeightsChanged(std::int64_t step) {
    DropBatches();
    if (state_.step() <= step) return;
    state_.set_step(step);
    state_.clear_loss();
  }
  void BeginAt(std::int64_t step) { state_.set_step(step); }
  void WithdrawRequest() { state_.clear_asked_step(); }

 private:
  void DropBatches() {
    state_.clear_batches_done();
    state_.clear_loss_sum();
  }

  v1::ValidationState& state_;
};

}  // namespace swarmflow::training
