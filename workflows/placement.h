#pragma once

#include <vector>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// Cuts the model into stages of about equal cost, one for each worker as far as there are layers.
// Workers take them in the order of their names. `workers` must not be empty.
std::vector<v1::StagePlan> PlanStages(const Config& config, std::vector<v1::StageWorker> workers);

// How many microbatches a stage may have between their forward and backward passes: enough to keep
// the stages after it busy.
std::uint32_t WindowOf(int stage, int stages);

}  // namespace swarmflow::training
