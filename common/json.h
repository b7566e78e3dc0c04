#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace swarmflow {

// Copying and printing JSON recurse, so deeper nesting could overflow the stack.
inline constexpr int kMaxJsonDepth = 200;

// Both throw std::invalid_argument, saying where the text is wrong.
nlohmann::json ReadJson(std::string_view text);

// The first integer in the text that reading would round, because it has more than 64 bits.
std::optional<std::string> FindHugeInteger(std::string_view text);

// For what people type and save: it also takes comments, trailing commas and a byte order
// mark. It refuses a key that is given twice, and an integer that it would round.
nlohmann::json ReadTypedJson(std::string_view text);

}  // namespace swarmflow
