#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace swarmflow {

// Copying and printing JSON recurse, so deeper nesting could overflow the stack.
inline constexpr int kMaxJsonDepth = 200;

// ReadJson and ReadTypedJson throw std::invalid_argument, saying where the text is wrong.
nlohmann::json ReadJson(std::string_view text);

// The first integer in the text that reading would round, because it has more than 64 bits.
std::optional<std::string> FindHugeInteger(std::string_view text);

// Reads JSON that a person wrote, so it also accepts comments, trailing commas and a byte order mark. Refuses
// a duplicate key, and an integer that reading would round.
nlohmann::json ReadTypedJson(std::string_view text);

}  // namespace swarmflow
