#include "activities/data/tokenizers/unicode.h"

#include <utf8proc.h>

#include <array>

namespace swarmflow::training {

std::optional<char32_t> TakeCharacter(std::string_view& text) {
  if (text.empty()) return std::nullopt;
  utf8proc_int32_t character = static_cast<unsigned char>(text.front());
  const utf8proc_ssize_t size = character < 0x80
                                    ? 1
                                    : utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                                       std::ssize(text), &character);
  if (size <= 0) return std::nullopt;
  text.remove_prefix(size);
  return static_cast<char32_t>(character);
}

std::string ToUtf8(char32_t character) {
  std::array<utf8proc_uint8_t, 4> units{};
  return {units.begin(),
          units.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), units.data())};
}

std::size_t Utf8Length(std::string_view text) {
  std::string_view rest = text;
  while (TakeCharacter(rest)) {
  }
  return text.size() - rest.size();
}

std::size_t CharacterStart(std::string_view text, std::size_t place) {
  for (int back = 0; back < 3 && place > 0 && place < text.size() && (text[place] & 0xc0) == 0x80; ++back)
    --place;
  return place;
}

}  // namespace swarmflow::training
