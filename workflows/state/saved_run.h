#pragma once

#include "swarmflow/training/workflow.h"
#include "swarmflow/v1/training_state.pb.h"
#include "swarmflow/workflow.h"

namespace swarmflow::training {

// The state of a new run, or the one that ToRequest was given. Throws ApplicationError.
v1::TrainingState FromRequest(const Request& request, const WorkflowInfo& workflow);

// The input for continuing as new. Its state is {"protobuf": base64}. A worker of release 0.1 expects a
// string there, so it leaves the task to another and does the run no harm.
Request ToRequest(const v1::TrainingState& state);

}  // namespace swarmflow::training
