// A layer's outer state in a checkpoint.

#pragma once

#include "activities/backends/backend.h"
#include "activities/stage/islands/outer_optimizer.h"
#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// An island's file has its outer gradient, if it has one, after the moments and under these names.
inline constexpr std::string_view kOuterGradient = "outer.gradient/";

// The tensors of one value for each weight, named after `prefix`, without their bytes.
std::vector<TensorView> TensorsLike(const std::vector<ParameterShape>& shapes, std::string_view prefix);

// Writes the files of a layer's shared weights and of their momentum.
std::vector<v1::LayerFile> WriteSharedFiles(const fs::path& folder, const ModelConfig& model, int layer,
                                            const std::vector<ParameterShape>& shapes,
                                            const OuterState& outer);

// `own` is the island's file of the layer.
OuterState ReadOuterState(const Checkpoint& checkpoint, int layer, const std::vector<ParameterShape>& shapes,
                          const SafetensorsFile& own);

}  // namespace swarmflow::training
