#pragma once

// A Hugging Face model's config.json. Everything here throws InputError or std::system_error.

#include <nlohmann/json.hpp>

#include "activities/data/tokenizers/tokenizer.h"
#include "swarmflow/training/config.h"

namespace swarmflow::training {

struct Pretrained {
  ModelConfig model;                          // Its context is the longest that it takes.
  Precision precision = Precision::kFloat32;  // That which holds its weights exactly.
};

// The type and sizes in the folder's config.json, over `model`. A setting that we do not compute is refused
// by name.
Pretrained ReadPretrained(const fs::path& folder, const ModelConfig& model);

// A config.json for the model. The special tokens are those of the model that the tokenizer came with.
nlohmann::ordered_json TheirConfig(const ModelConfig& model, const Tokenizer* tokenizer);

// The end-of-text token of a tokenizer that has no settings.
std::optional<std::string> UsualEndOfText(const Tokenizer& tokenizer);

}  // namespace swarmflow::training
