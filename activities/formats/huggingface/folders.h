#pragma once

// Exports a checkpoint as a folder for Hugging Face's libraries, a layer at a time. Each writes a new folder,
// or over an earlier export, and returns the digest of its weights' file. `tokenizer` may be null. They throw
// InputError, DamagedCheckpoint or std::system_error.

#include "activities/data/tokenizers/tokenizer.h"
#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// A whole model in float32, with any adapters merged in.
std::string ExportHuggingface(const Checkpoint& checkpoint, const Tokenizer* tokenizer,
                              const fs::path& folder);

// The adapters alone.
std::string ExportPeft(const Checkpoint& checkpoint, const Tokenizer* tokenizer, const fs::path& folder);

}  // namespace swarmflow::training
