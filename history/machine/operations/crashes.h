#pragma once

// Tasks that are lost with their worker, and how one that crashes workers is found. All the tasks of a dead
// worker are suspects. Matching gives a suspect a worker to itself, and one that is lost there too is the
// culprit, which is named and backed off.

#include "history/machine/transition.h"

namespace swarmflow::history {

// These two take a TaskRequest of the kind `loss`, and return true if the task is the culprit.
bool OnWorkflowTaskLost(Transition& change, const pb::TaskRequest& loss);
bool OnActivityLost(Transition& change, const pb::TaskRequest& loss);

// How long the attempt should have a worker to itself, or zero.
Duration ActivityIsolation(const pb::Attempt& attempt);

void ClearSuspicion(pb::Attempt& attempt);

}  // namespace swarmflow::history
