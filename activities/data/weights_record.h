#pragma once

// What weights mean beyond their shapes: the model's other keys, and the tokenizer. An export's bytes must
// stay the same for the same weights, so these lie beside it, in FILE.model.json and FILE.tokenizer.json.
// Everything here throws InputError or std::system_error.

#include "activities/data/sources.h"

namespace swarmflow::training {

// `tokenizer` is null if the run had none.
void WriteWeightsRecord(const fs::path& file, const std::string& sha256, const ModelConfig& model,
                        const Tokenizer* tokenizer);

// Refuses `model.init_weights` if its record shows that it was trained as another model.
void ExpectRecordedModel(const ModelConfig& model, const PathCheck& check = nullptr);

// The tokenizer that `model.init_weights` was trained with, or nothing if that is not known.
std::optional<fs::path> RecordedTokenizer(const fs::path& weights, const PathCheck& check = nullptr);

}  // namespace swarmflow::training
