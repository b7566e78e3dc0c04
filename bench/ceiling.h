#pragma once

// How fast a model could train if nothing but its matrix products took time.

#include "swarmflow/training/config.h"

namespace swarmflow::bench {

// The multiplications and additions of one token's products, forward and backward. `target_share` of the
// tokens need logits.
double OperationsPerToken(const training::Config& config, double target_share);

// The best rate of our products, in operations a second, on two cores at once and with the factors in the
// caches.
double MeasureProductCeiling();

}  // namespace swarmflow::bench
