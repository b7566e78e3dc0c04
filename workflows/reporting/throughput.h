#pragma once

#include <optional>

#include "common/time.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// A run's speed by the wall clock, without the time that it spends starting, validating or paused.
class Throughput {
 public:
  explicit Throughput(v1::ThroughputState& state) : state_(state) {}

  [[nodiscard]] std::optional<double> TokensPerSecond() const {
    if (state_.timed_ms() == 0) return std::nullopt;
    return 1000 * static_cast<double>(state_.timed_tokens()) / static_cast<double>(state_.timed_ms());
  }
  [[nodiscard]] Duration LastStepTime() const { return Duration(state_.last_step_ms()); }
  [[nodiscard]] Duration SinceMark(TimePoint now) const { return now - FromMillis(state_.mark_time_ms()); }

  void AddTokens(std::int64_t tokens) { state_.set_timed_tokens(state_.timed_tokens() + tokens); }
  void SetLastStepTime(Duration time) { state_.set_last_step_ms(time.count()); }
  // Ends a span of time, which counts toward the speed if `counts`.
  void Mark(TimePoint now, bool counts) {
    if (counts && state_.timed_tokens() > 0) state_.set_timed_ms(state_.timed_ms() + SinceMark(now).count());
    state_.set_mark_time_ms(ToMillis(now));
  }

 private:
  v1::ThroughputState& state_;
};

}  // namespace swarmflow::training
