#pragma once

// What the training workflow asks of the workers. stage.proto describes the messages. The names in quotes
// are in recorded histories, and workers that hand over their layers during an upgrade answer to them.

#include <string_view>

#include "swarmflow/definitions.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// Any stage worker can do this one. The rest are sent to a particular worker.
inline constexpr Activity<v1::WatchWorkersResult(v1::WatchWorkersInput)> kWatchWorkers{"WatchWorkers"};

// Checks that the worker can use the run's files, without reading them, and describes its model.
inline constexpr Activity<v1::CheckWorkerResult(v1::RunIdentity)> kCheckWorker{"Vet"};
// Tries another worker's address.
inline constexpr Activity<v1::ProbeResult(v1::StageWorker)> kProbe{"Probe"};
inline constexpr Activity<v1::LinkSpeed(v1::StageWorker)> kMeasureLink{"MeasureLink"};
inline constexpr Activity<void(v1::Notice)> kLogNotice{"Tell"};

// Checks the files, claims the checkpoint directory, and returns the identity with its fingerprints.
inline constexpr Activity<v1::PrepareResult(v1::RunIdentity)> kPrepare{"Prepare"};
inline constexpr Activity<v1::SnapshotResult(v1::SnapshotInput)> kSnapshot{"Snapshot"};
inline constexpr Activity<v1::SaveResult(v1::SaveInput)> kSave{"Save"};
inline constexpr Activity<v1::CommitCheckpointResult(v1::CommitCheckpointInput)> kCommitCheckpoint{"Seal"};
inline constexpr Activity<void(v1::VerifyInput)> kVerify{"Verify"};
inline constexpr Activity<void(v1::FlushInput)> kFlush{"Tidy"};

inline constexpr Activity<v1::ListHeldLayersResult(v1::ListHeldLayersInput)> kListHeldLayers{"Survey"};
inline constexpr Activity<void(v1::FollowInput)> kFollow{"Follow"};
inline constexpr Activity<void(v1::LoadInput)> kLoad{"Load"};
inline constexpr Activity<v1::Inspection(v1::StageKey)> kInspect{"Inspect"};
inline constexpr Activity<v1::HaltResult(v1::HaltInput)> kHalt{"Halt"};
inline constexpr Activity<void(v1::StageKey)> kRelease{"Release"};

inline constexpr Activity<void(v1::OuterGradientInput)> kPublish{"Publish"};
inline constexpr Activity<v1::CollectResult(v1::OuterGradientInput)> kCollect{"Collect"};

// These may be scheduled ahead: each waits on its stage for the version of the weights that it names, and
// for its input from other stages.
inline constexpr Activity<void(v1::PassInput)> kForward{"Forward"};
inline constexpr Activity<void(v1::PassInput)> kBackward{"Backward"};
inline constexpr Activity<v1::StepSummary(v1::SummarizeInput)> kSummarize{"Summarize"};
inline constexpr Activity<void(v1::UpdateInput)> kUpdate{"Update"};
inline constexpr Activity<v1::EvaluateResult(v1::EvaluateInput)> kEvaluate{"Evaluate"};

// A worker that has been asked to stop sends its instance, and waits a few seconds to be released.
inline constexpr Signal<std::string> kLeaving{"leaving"};

// Send it before any worker runs at the new place.
inline constexpr Signal<v1::Relocation> kRelocate{"relocate"};

// The run's progress, with what Chart holds.
inline constexpr Query<nlohmann::json()> kOverview{"overview"};
inline constexpr Query<std::string()> kUnlogged{"unlogged"};

// The types of failure that the workflow tells apart. After any other, it backs off from the worker.
inline constexpr std::string_view kNeedsOperator = "NeedsOperator";  // Trying again there will not help.
inline constexpr std::string_view kStoreTrouble = "StoreTrouble";    // It is full, or does not answer.
inline constexpr std::string_view kDamagedCheckpoint = "DamagedCheckpoint";
inline constexpr std::string_view kMissingCheckpoint = "MissingCheckpoint";        // It sees no manifest.
inline constexpr std::string_view kDamagedOuterGradient = "DamagedOuterGradient";  // Or missing.
inline constexpr std::string_view kNotHeld = "NotHeld";    // The worker lacks the weights that were named.
inline constexpr std::string_view kTransfer = "Transfer";  // Its details are the other worker's address.
inline constexpr std::string_view kOutOfMemory = "OutOfMemory";
inline constexpr std::string_view kWorkerLeaving = "Leaving";

// The memo's keys. Starting the run with its configuration there lets it be read before any worker has.
inline constexpr std::string_view kProgressMemo = "progress";
inline constexpr std::string_view kConfigMemo = "config";
inline constexpr std::string_view kEventsMemo = "events";
inline constexpr std::string_view kCurvesMemo = "curves";

// The attributes by which training runs of any workflow type are listed: "true", and the stage workers' task
// queue.
inline constexpr std::string_view kTrainingAttribute = "training";
inline constexpr std::string_view kQueueAttribute = "training_queue";
// "paused" or "waiting", while the run is.
inline constexpr std::string_view kStatusAttribute = "training_status";

// The labels of a worker that runs stages are the fields of StageWorker from `address` on, after this.
inline constexpr std::string_view kLabelPrefix = "stages.";

// What a worker says of an accelerator. One thread queues its work while the other waits for a copy, and each
// counts as that many CPU cores until speeds are measured.
inline constexpr int kAcceleratorThreads = 2;
inline constexpr int kAcceleratorSpeed = 100;

// How much of a device's memory a worker offers by default. The rest is for the libraries, and for fragments.
constexpr std::uint64_t OfferedShare(std::uint64_t bytes) { return bytes / 10 * 9; }

}  // namespace swarmflow::training
