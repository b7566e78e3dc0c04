#pragma once

#include <format>
#include <string>
#include <vector>
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// What a valid configuration does that its author has probably not meant.
inline std::vector<std::string> ConfigWarnings(const Config& config) {
  std::vector<std::string> warnings;
  if (config.placement.replicas > config.batch.lanes && config.batch.microbatches > config.batch.lanes) {
    warnings.push_back(
        std::format("batch.lanes is {}, so {} of the replicas only hold a copy; a run with more lanes has "
                    "them compute too",
                    config.batch.lanes, config.placement.replicas - config.batch.lanes));
  }
  if (config.islands.On() && config.islands.sync_every + config.islands.delay >= config.steps) {
    warnings.push_back(
        std::format("islands.sync_every is {}, so some of the shared weights, which validation and export "
                    "use, stay as they began until the last step; lower it",
                    config.islands.sync_every));
  }
  return warnings;
}

}  // namespace swarmflow::training
