#pragma once

// GPT-2 as a folder of Hugging Face's `transformers`. Everything here throws InputError or std::system_error.

#include "activities/data/sources.h"
#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// The type and sizes in the folder's config.json, over `model`.
ModelConfig HuggingfaceModel(const fs::path& folder, ModelConfig model);

// Hands `write` one safetensors file with the folder's weights, as `train export` names them. It checks that
// they are `model`'s, whose context may be shorter.
void ImportHuggingface(const fs::path& folder, const ModelConfig& model,
                       const std::function<void(std::string_view)>& write, const PathCheck& check = nullptr);

// Writes a new folder, or over an earlier export. `tokenizer` may be null. Returns model.safetensors's
// digest.
std::string ExportHuggingface(const Checkpoint& checkpoint, const Tokenizer* tokenizer,
                              const fs::path& folder);

}  // namespace swarmflow::training
