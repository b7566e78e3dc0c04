#pragma once

#include "activities/backends/backend.h"

namespace swarmflow::training {

// As Backend::MakeStage. The layers are TorchLayerStates.
std::unique_ptr<Stage> MakeTorchStage(const Config& config, int first,
                                      const std::vector<std::shared_ptr<LayerState>>& layers);

}  // namespace swarmflow::training
