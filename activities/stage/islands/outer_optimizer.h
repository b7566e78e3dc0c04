// DiLoCo's outer optimizer. It runs on the host in float32, one rounding to an operation, so the shared
// weights are equal in all islands whatever their backends.

#pragma once

#include <memory>
#include <string>
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// What an island keeps of a layer besides its own weights and moments. Each string has a float32 for each of
// the layer's values, and never changes, so a copy of this is cheap. All are null without islands.
struct OuterState {
  using Values = std::shared_ptr<const std::string>;

  // For a layer that has taken no outer step.
  static OuterState Begin(std::string weights);

  // The shared weights less the island's own become the outer gradient.
  void FormGradient(const std::string& own_weights);
  // One step of SGD with Nesterov momentum on the shared weights, by the islands' mean outer gradient. With
  // `averages`, the step is that mean itself. The island's own weights then go half way to the shared ones.
  // An empty mean changes nothing.
  void Merge(const IslandsConfig& config, const std::string& mean, bool averages, std::string& own_weights);

  Values shared;
  Values momentum;
  Values gradient;  // Empty unless it is on its way to the other islands.
};

}  // namespace swarmflow::training
