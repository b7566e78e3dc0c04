#pragma once

#include <optional>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/stage.pb.h"
#include "training_sdk/manifest.h"

namespace swarmflow::training {

// Throws ConfigError if the model has more parameters than a run may.
v1::ModelManifest ToProto(const Manifest& manifest);
LayerManifest FromProto(const v1::LayerManifest& message, const std::string& layer_name);
// Throws std::invalid_argument unless the message has the layers of `model`.
Manifest FromProto(const v1::ModelManifest& message, const ModelConfig& model);

// The first way in which `other` is not the model of `expected`, in words. Estimates may differ.
std::optional<std::string> ModelDifference(const Manifest& expected, const Manifest& other,
                                           const ModelConfig& model);

}  // namespace swarmflow::training
