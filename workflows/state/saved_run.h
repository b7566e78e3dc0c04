#pragma once

#include "swarmflow/training/progress.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// What the training workflow begins with.
struct SavedRun {
  v1::TrainingState state;
  Progress progress;
};

// Takes a Request, or what WriteInput gave. Throws ApplicationError.
SavedRun ReadInput(const nlohmann::json& input, const std::string& workflow_id, const std::string& run_id);

// For continuing as new: {"state": {"protobuf": base64}, "progress": ...}. A worker of release 0.1 expects a
// string as the state, so it leaves the task to another and does the run no harm.
nlohmann::json WriteInput(const SavedRun& run);

}  // namespace swarmflow::training
