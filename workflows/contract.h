#pragma once

// What the training workflow asks of the workers. stage.proto describes the messages.

#include <string_view>

#include "swarmflow/definitions.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// Any stage worker can do these.
inline constexpr Activity<v1::FindWorkersResult(v1::FindWorkersInput)> kFindWorkers{"FindWorkers"};
// Checks the files, claims the checkpoint directory, and returns the identity with its fingerprints.
inline constexpr Activity<v1::RunIdentity(v1::RunIdentity)> kPrepare{"Prepare"};
inline constexpr Activity<v1::SealResult(v1::SealInput)> kSeal{"Seal"};
inline constexpr Activity<void(v1::PruneInput)> kPrune{"Prune"};

// These go to the worker that holds a stage. They may be scheduled ahead: each waits there for the
// version of the weights that it names, and for its input from the neighbouring stage.
inline constexpr Activity<void(v1::LoadInput)> kLoad{"Load"};
inline constexpr Activity<void(v1::PassInput)> kForward{"Forward"};
inline constexpr Activity<void(v1::PassInput)> kBackward{"Backward"};
inline constexpr Activity<v1::StepSummary(v1::SummarizeInput)> kSummarize{"Summarize"};
inline constexpr Activity<void(v1::UpdateInput)> kUpdate{"Update"};
inline constexpr Activity<v1::EvaluateResult(v1::EvaluateInput)> kEvaluate{"Evaluate"};
inline constexpr Activity<v1::SaveResult(v1::SaveInput)> kSave{"Save"};
inline constexpr Activity<void(v1::StageKey)> kRelease{"Release"};

// The types of failure that the workflow tells apart. Any other leads to a new placement.
inline constexpr std::string_view kNeedsOperator = "NeedsOperator";  // Trying again will not help.
inline constexpr std::string_view kDamagedCheckpoint = "DamagedCheckpoint";
inline constexpr std::string_view kNotHeld = "NotHeld";  // The worker lacks the weights that were named.

// The memo's keys. Starting the run with its configuration there lets it be read before any worker has.
inline constexpr std::string_view kProgressMemo = "progress";
inline constexpr std::string_view kConfigMemo = "config";

// The labels of a worker that runs stages.
inline constexpr std::string_view kAddressLabel = "stages.address";
inline constexpr std::string_view kArithmeticLabel = "stages.arithmetic";

}  // namespace swarmflow::training
