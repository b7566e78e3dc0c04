#pragma once

#include <optional>

#include "common/time.h"
#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// When the next checkpoint is to be written. One that has been asked for or begun stays owed until it is
// whole.
class CheckpointSchedule {
 public:
  explicit CheckpointSchedule(v1::CheckpointScheduleState& state) : state_(state) {}

  // A checkpoint of this step or a later one settles it.
  [[nodiscard]] std::optional<std::int64_t> Owed() const {
    return state_.has_owed_step() ? std::optional(state_.owed_step()) : std::nullopt;
  }
  [[nodiscard]] bool OwedBy(std::int64_t step) const { return Owed() && state_.owed_step() <= step; }
  void Owe(std::int64_t step) { state_.set_owed_step(std::max(step, state_.owed_step())); }
  void OweOnly(std::int64_t step) { state_.set_owed_step(step); }
  void OweNothing() { state_.clear_owed_step(); }

  [[nodiscard]] Duration SinceLastBegan(TimePoint now) const {
    return now - FromMillis(state_.begun_time_ms());
  }
  // Whether checkpoint.every_steps or checkpoint.every_minutes asks for one.
  [[nodiscard]] bool Configured(const CheckpointConfig& config, std::int64_t step, TimePoint now) const {
    const std::chrono::duration<double, std::ratio<60>> since = SinceLastBegan(now);
    return (config.every_steps > 0 && step % config.every_steps == 0) ||
           (config.every_minutes > 0 && since.count() >= config.every_minutes);
  }

  void RestartClock(TimePoint now) { state_.set_begun_time_ms(ToMillis(now)); }
  void RecordSaved(std::int64_t step) {
    if (OwedBy(step)) OweNothing();
    state_.set_saved_time_ms(state_.begun_time_ms());
  }

  // The digest of the exported weights, which is computed only for a step that the run is to end at.
  void RecordFinalDigest(std::int64_t step, const std::string& sha256) {
    state_.set_last_step(step);
    state_.set_weights_sha256(sha256);
  }
  void ForgetFinalDigest() { state_.clear_last_step(); }
  [[nodiscard]] std::optional<std::string> FinalDigestAt(std::int64_t step) const {
    return state_.has_last_step() && state_.last_step() == step ? std::optional(state_.weights_sha256())
                                                                : std::nullopt;
  }

 private:
  v1::CheckpointScheduleState& state_;
};

}  // namespace swarmflow::training
