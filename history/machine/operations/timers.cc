#include "history/machine/operations/timers.h"

#include "history/machine/validate.h"

namespace swarmflow::history {

Result<> ValidateTimer(const pb::TimerStarted& timer) {
  return ValidateDuration("a timer's length", timer.duration_ms());
}

void RecordTimerCommand(Transition& change, pb::Event command) {
  change.Touch(command.has_timer_started() ? command.timer_started().seq() : command.timer_canceled().seq());
  change.Record(std::move(command));
}

void FireTimer(Transition& change, Seq seq) {
  pb::Event event;
  event.mutable_timer_fired()->set_seq(seq);
  change.Record(std::move(event));
}

}  // namespace swarmflow::history
