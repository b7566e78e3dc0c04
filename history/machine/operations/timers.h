#pragma once

// A timer is started, and then fires or is canceled.

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

Result<> ValidateTimer(const pb::TimerStarted& timer);

// Records a TimerStarted or TimerCanceled command.
void RecordTimerCommand(Transition& change, pb::Event command);

void FireTimer(Transition& change, Seq seq);

}  // namespace swarmflow::history
