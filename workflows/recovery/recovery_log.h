#pragma once

#include <format>
#include <optional>

#include "common/time.h"
#include "swarmflow/definitions.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// What has gone wrong since the last update, and the account of the recovery that is under way.
class RecoveryLog {
 public:
  explicit RecoveryLog(v1::RecoveryState& state) : state_(state) {}

  [[nodiscard]] std::uint32_t Failures() const { return state_.failures(); }
  [[nodiscard]] std::uint32_t LastingFailures() const { return state_.lasting_failures(); }
  void CountFailure(bool lasting = false) {
    state_.set_failures(Failures() + 1);
    if (lasting) state_.set_lasting_failures(LastingFailures() + 1);
  }
  void ClearFailures() {
    state_.clear_failures();
    state_.clear_lasting_failures();
  }

  // The worker that could not load the newest checkpoint, until it is known which of the two is at fault.
  [[nodiscard]] std::optional<SessionId> FailedReader() const {
    return state_.has_failed_reader() ? std::optional(state_.failed_reader()) : std::nullopt;
  }
  void SetFailedReader(SessionId worker) { state_.set_failed_reader(worker); }
  void ClearFailedReader() { state_.clear_failed_reader(); }

  // A step that was not finite, while it is computed again without the workers where it went wrong.
  [[nodiscard]] std::optional<std::int64_t> SuspectStep() const {
    return state_.has_bad_step() ? std::optional(state_.bad_step()) : std::nullopt;
  }
  void Suspect(std::int64_t step, const std::vector<SessionId>& workers) {
    state_.set_bad_step(step);
    state_.mutable_suspects()->Assign(workers.begin(), workers.end());
  }
  std::vector<SessionId> TakeSuspects() {
    state_.clear_bad_step();
    return {state_.suspects().begin(), state_.suspects().end()};
  }

  // Null unless a recovery is under way. The setters below are for that case.
  [[nodiscard]] const v1::Recovery* Current() const {
    return state_.has_current() ? &state_.current() : nullptr;
  }
  [[nodiscard]] std::int64_t Count() const { return state_.count(); }
  // Of the current recovery, or else of the last. Empty if there has been none.
  [[nodiscard]] const std::string& Description() const { return state_.last_description(); }

  void Begin(const std::string& cause, std::int64_t step, Duration detecting, TimePoint now) {
    v1::Recovery& recovery = *state_.mutable_current();
    recovery.set_step(step);
    recovery.set_resumed_step(step);
    recovery.set_detecting_ms(detecting.count());
    recovery.set_noticed_time_ms(ToMillis(now));
    state_.set_count(Count() + 1);
    SetCause(cause);
  }
  void SetCause(const std::string& cause) {
    state_.mutable_current()->set_cause(cause);
    Describe();
  }
  void SetResumedStep(std::int64_t step, const std::string& who = "the run") {
    state_.mutable_current()->set_resumed(who);
    state_.mutable_current()->set_resumed_step(step);
    Describe();
  }
  void SetPlacedTime(TimePoint now) { state_.mutable_current()->set_placed_time_ms(ToMillis(now)); }
  void End() { state_.clear_current(); }

 private:
  void Describe() {
    const v1::Recovery& recovery = state_.current();
    std::string text = std::format("at step {}, {}", recovery.step(), recovery.cause());
    if (recovery.resumed_step() < recovery.step())
      text += std::format(", so {} went back to step {}", recovery.resumed(), recovery.resumed_step());
    state_.set_last_description(std::move(text));
  }

  v1::RecoveryState& state_;
};

}  // namespace swarmflow::training
