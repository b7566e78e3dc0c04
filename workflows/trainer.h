#pragma once

#include <cstddef>

#include "swarmflow/workflow.h"
#include "workflows/progress.h"

namespace swarmflow::training {

inline constexpr std::string_view kDefaultTaskQueue = "training";

// The input is {"config": CONFIGURATION}, with absolute paths and with checkpoint.dir set. The run fails
// only if it cannot begin; later trouble that it cannot mend pauses it.
inline constexpr Workflow<Progress(nlohmann::json)> kTrain{"Train"};

// Makes a paused run try again.
inline constexpr Signal<std::nullptr_t> kResume{"resume"};

// The memo's keys. Starting the run with its configuration there lets it be read before any worker has.
inline constexpr std::string_view kProgressMemo = "progress";
inline constexpr std::string_view kConfigMemo = "config";

Task<Progress> Train(WorkflowContext& context, nlohmann::json input);

}  // namespace swarmflow::training
