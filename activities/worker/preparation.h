#pragma once

// What a run does once, besides preparing its data. Everything here throws InputError or std::system_error.

#include "activities/data/tokenizers/tokenizer.h"
#include "swarmflow/training/config.h"
#include "swarmflow/v1/stage.pb.h"
#include "training_sdk/manifest.h"

namespace swarmflow::training {

// Checks the weights that the run starts from, converts or copies them into its folder if need be, and
// records them.
void PrepareWeights(const Config& config, const Manifest& model, const PathCheck& check,
                    v1::RunIdentity& run);

// Once the data is prepared: writes the steps of `epochs` into the run's configuration, and the ramp that a
// finished schedule needs to go on.
void SettleSchedule(Config config, v1::RunIdentity& run);

}  // namespace swarmflow::training
