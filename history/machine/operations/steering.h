#pragma once

// What an operator can do to a run's tasks.

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

Result<> SteerActivity(Transition& change, const pb::SteerActivityRequest& request);

// Pins the run to another build. A task that has started stays where it is.
Result<> MoveRun(Transition& change, const std::string& build_id);

}  // namespace swarmflow::history
