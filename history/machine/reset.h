// A reset makes a new run from the beginning of another's history, up to a workflow task that is to be
// done again.
#pragma once

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

// `current` is the workflow id's newest run, and `history` is the whole history of the run to reset from.
// Returns the state of that run just before the task.
Result<Run> ValidateReset(const Run& current, const std::vector<pb::Event>& history, std::int64_t event_id);

// Terminates the current run, if it is open, and spares the children that the new run adopts.
void EndRunForReset(Transition& change, const Run& at_reset_point);

// `change.run` must have its key and ids, and no events. Signals that came after the task are sent again, and
// so are the answers to the children and messages that were pending.
void ResetRun(Transition& change, std::vector<pb::Event> history, const pb::ResetWorkflowRequest& request);

}  // namespace swarmflow::history
