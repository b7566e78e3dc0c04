#pragma once

#include <nlohmann/json_fwd.hpp>

#include "activities/data/tokenizers/tokenizer.h"

namespace swarmflow::training {

// Builds a tokenizer from a parsed tokenizer.json. Throws std::invalid_argument or a JSON exception if the
// file asks for anything that this implementation cannot reproduce exactly.
std::unique_ptr<Tokenizer> MakeByteLevelBpe(const nlohmann::json& file);

// The visible character that stands for a byte in such a file's vocabulary.
char32_t SymbolOfByte(unsigned char byte);

}  // namespace swarmflow::training
