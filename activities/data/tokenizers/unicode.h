#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace swarmflow::training {

// Takes the first character off. If that is not UTF-8, it gives nothing and leaves the text.
std::optional<char32_t> TakeCharacter(std::string_view& text);
std::string ToUtf8(char32_t character);

// The length of the longest beginning that is UTF-8.
std::size_t Utf8Length(std::string_view text);
// The nearest place, at or before `place`, that is not inside a character.
std::size_t CharacterStart(std::string_view text, std::size_t place);

// These take UTF-8.
std::string ToNfc(std::string_view text);
std::string_view WithoutLeadingSpace(std::string_view text);
std::string_view WithoutTrailingSpace(std::string_view text);

}  // namespace swarmflow::training
