#pragma once

#include "activities/data/tokenizers/tokenizer.h"
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// Whether a run reads model.init_weights only once, to convert them into its own folder.
bool NeedsConversion(const Config& config);

// Hands `write` one safetensors file with model.init_weights, as `train export` names them, a tensor at a
// time. It checks that they are the configured model's, whose context may be shorter. With LoRA the matrices
// have lora.base_precision. Throws InputError or std::system_error.
void ConvertWeights(const Config& config, const std::function<void(std::string_view)>& write,
                    const PathCheck& check = nullptr);

}  // namespace swarmflow::training
