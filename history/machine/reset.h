// A reset makes a new run from the beginning of another's history, up to a workflow task that is to be
// done again.
#pragma once

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

// `current` is the workflow id's newest run, and `history` is the whole history of the run to reset from.
// Returns the chain id of the run that `history` belongs to.
Result<std::string> ValidateReset(const Run& current, const std::vector<pb::Event>& history,
                                  std::int64_t event_id);

// `change.run` must have its key and ids, and no events. Signals that came after the task are sent again.
void ResetRun(Transition& change, std::vector<pb::Event> history, const pb::ResetWorkflowRequest& request);

}  // namespace swarmflow::history
