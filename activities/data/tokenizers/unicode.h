#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace swarmflow::training {

// Removes and returns the first character. If that is not valid UTF-8, returns nothing and leaves `text`.
std::optional<char32_t> TakeCharacter(std::string_view& text);
std::string ToUtf8(char32_t character);

// The length of the longest prefix that is valid UTF-8.
std::size_t Utf8Length(std::string_view text);
// The nearest place, at or before `place`, that is not inside a character.
std::size_t CharacterStart(std::string_view text, std::size_t place);

}  // namespace swarmflow::training
