#pragma once

#include "activities/backends/backend.h"
#include "common/files.h"

namespace swarmflow::training {

struct MeanLoss {
  double loss = 0;
  std::int64_t tokens = 0;  // The targets that it is the mean of.
};

// The loss on all of data.path, of the checkpoint, or of model.init_weights if that is empty. checkpoint.dir
// is a folder for its own use. Throws InputError or std::system_error.
MeanLoss EvaluateModel(const Backend& backend, Config config, const fs::path& checkpoint_folder);

}  // namespace swarmflow::training
