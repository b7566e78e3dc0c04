#pragma once

#include "swarmflow/descriptions.h"
#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

// Reads the history of a training run of release 0.1, and gives the input with which today's workflow goes on
// from it: the same step, checkpoints, operators' changes and log. It finds its workers anew, and needs its
// newest checkpoint only if they have lost the weights.
Request CarryOver(const std::vector<HistoryEvent>& history);

}  // namespace swarmflow::training
