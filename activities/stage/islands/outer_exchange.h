#pragma once

#include <stop_token>
#include "activities/stage/held_layers.h"

namespace swarmflow::training {

// Carries one island's outer gradients to the store, and brings all islands' from there. These are the
// activities that stage.proto describes with OuterGradientInput.
//
// The first whole file of a name stands, and each island reads its own back like any other. So an island that
// computes its steps again, even with other bits, comes to the shared weights that the others have.
struct OuterExchange {
  void Publish() const;
  [[nodiscard]] v1::CollectResult Collect() const;

  const v1::OuterGradientInput& input;
  const v1::RunIdentity& run;
  const Config& config;
  HeldLayers& layers;
  std::stop_token stop;
};

}  // namespace swarmflow::training
