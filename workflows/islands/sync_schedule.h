// When islands exchange which layers. It follows from the configuration alone, so timing never decides it.

#pragma once

#include <vector>
#include "workflows/state/settings.h"

namespace swarmflow::training {

// One exchange of outer gradients. Its two steps are versions of the weights.
struct Sync {
  std::int64_t sent = 0;
  std::int64_t merged = 0;
  std::vector<std::uint32_t> layers;
  // It is the run's last, which has every layer and makes the shared weights the mean of the islands'.
  bool averages = false;
};

// The syncs that have been sent by this step, and are merged after it.
std::vector<Sync> SyncsUnderWay(const Settings& settings, std::int64_t step);

// Adds to a decision which layers are merged and sent after its update.
void AddSyncs(const Settings& settings, v1::Decision& decision);

}  // namespace swarmflow::training
