#pragma once

#include <span>

#include "activities/backends/values.h"

namespace swarmflow::cpu {

// A parameter starts as `mean`, plus `spread` times a unit normal that is restricted to [-2, 2], or with
// `uniform` times a number from [-1, 1).
struct Initializer {
  double spread = 0;
  double mean = 0;
  bool uniform = false;
};

void DrawInitialValues(const Initializer& initializer, const training::KeyedRandom& random,
                       std::span<float> values);

}  // namespace swarmflow::cpu
