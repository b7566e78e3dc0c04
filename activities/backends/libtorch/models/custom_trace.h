#pragma once

#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {

// Describes a layer of a user's model by making it once more on the CPU, with weights that are all zero and
// take no memory, and running it on a few tokens. The operations that it calls give its cost, its activations
// and the digest of its code. `block` is as for MakeLayer, and `shapes` are the layer's.
LayerManifest TraceCustomLayer(const models::MakeLayer& make, const ModelConfig& model, int index, int block,
                               std::vector<ParameterShape> shapes);

}  // namespace swarmflow::training
