#pragma once

#include <string>

#include "common/time.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// The two ways in which a run stands still. A pause is requested, and the run halts once it owes no
// checkpoint. A blocked run keeps trying something, such as writing to a full store, and goes on by itself.
class Pause {
 public:
  using Cause = v1::PauseState::Cause;

  explicit Pause(v1::PauseState& state) : state_(state) {}

  [[nodiscard]] bool Requested() const { return state_.cause() != v1::PauseState::NONE; }
  [[nodiscard]] bool ByOperator() const { return state_.cause() == v1::PauseState::OPERATOR; }
  // Whether a worker that passed its check at that time may end the pause.
  [[nodiscard]] bool EndsForWorkerCheckedAt(std::int64_t time_ms) const {
    return state_.cause() == v1::PauseState::WORKERS && time_ms > state_.time_ms();
  }
  [[nodiscard]] const std::string& Reason() const { return state_.reason(); }
  [[nodiscard]] bool Halted() const { return state_.halted(); }
  [[nodiscard]] bool Blocked() const { return state_.has_blocked_reason(); }
  [[nodiscard]] const std::string& BlockedReason() const { return state_.blocked_reason(); }
  [[nodiscard]] std::int64_t Count() const { return state_.count(); }

  // A pause for a fault keeps its reason, and from now on only an operator can end it.
  void RequestByOperator() {
    if (!Requested()) Request(v1::PauseState::OPERATOR, "an operator has paused it");
    if (state_.cause() == v1::PauseState::WORKERS) state_.set_cause(v1::PauseState::FAULT);
  }
  void RequestForFault(std::string reason) { Request(v1::PauseState::FAULT, std::move(reason)); }
  // Another worker may end this one, unless the run was already waiting for an operator.
  void RequestForWorkers(std::string reason, TimePoint now) {
    const bool awaits_operator = Requested() && state_.cause() != v1::PauseState::WORKERS;
    Request(awaits_operator ? v1::PauseState::FAULT : v1::PauseState::WORKERS, std::move(reason));
    state_.set_time_ms(ToMillis(now));
  }
  void Withdraw() { state_.clear_cause(); }

  // Each says whether that is news.
  bool Halt() {
    if (Halted()) return false;
    Unblock();
    state_.set_halted(true);
    state_.set_count(Count() + 1);
    return true;
  }
  bool GoOn() {
    const bool was_halted = Halted();
    state_.clear_halted();
    return was_halted;
  }
  bool Block(std::string reason) {
    const bool is_news = !Blocked();
    state_.set_count(Count() + (is_news ? 1 : 0));
    state_.set_blocked_reason(std::move(reason));
    return is_news;
  }
  void Unblock() { state_.clear_blocked_reason(); }

 private:
  void Request(Cause cause, std::string reason) {
    if (reason != Reason()) state_.clear_halted();
    state_.set_cause(cause);
    state_.set_reason(std::move(reason));
  }

  v1::PauseState& state_;
};

}  // namespace swarmflow::training
