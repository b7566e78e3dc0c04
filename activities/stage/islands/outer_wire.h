#pragma once

#include <span>
#include <string>
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// An outer gradient as it goes through the store. docs/internals/formats.md has the layout.
std::string EncodeOuterGradient(OuterWire wire, std::span<const float> values);

// Adds the values to `sums`. No bytes add nothing. Throws std::invalid_argument if they are of another count.
void AddOuterGradient(OuterWire wire, std::string_view encoded, std::span<float> sums);

}  // namespace swarmflow::training
