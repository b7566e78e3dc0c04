#pragma once

#include <functional>

#include "activities/storage/checkpoint.h"
#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

// Calls `use` with the checkpoint of `step`, or else the newest. Where that throws DamagedCheckpoint, it
// logs the damage and tries the next. Throws InputError if none is left.
void WithCheckpoint(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                    const std::function<void(const Checkpoint&)>& use);

// Reads all of it, to know that it is whole. Throws InputError.
fs::path NewestWholeCheckpoint(const fs::path& checkpoint_dir);

// Among the checkpoints that are there, the step with the lowest validation loss. Throws InputError.
std::int64_t BestStep(const fs::path& checkpoint_dir);

// swarmflow/training.h has its contract.
Exported WriteExport(const ExportRequest& request);

}  // namespace swarmflow::training
