#include "activities/data/tokenizers/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace swarmflow::training {
namespace {

const utf8proc_uint8_t* UnitsOf(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

bool BeginsWithSpace(std::string_view& text) {
  const char32_t character = TakeCharacter(text).value_or(U'x');
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return (character >= U'\t' && character <= U'\r') || character == 0x85 ||
         category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

std::optional<char32_t> TakeCharacter(std::string_view& text) {
  if (text.empty()) return std::nullopt;
  utf8proc_int32_t character = static_cast<unsigned char>(text.front());
  const utf8proc_ssize_t size =
      character < 0x80 ? 1 : utf8proc_iterate(UnitsOf(text), std::ssize(text), &character);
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

std::string ToNfc(std::string_view text) {
  if (text.empty()) return "";
  utf8proc_uint8_t* units = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(UnitsOf(text), std::ssize(text), &units,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(units, &std::free);
  if (size < 0) throw std::invalid_argument(utf8proc_errmsg(size));
  return {units, units + size};
}

std::string_view WithoutLeadingSpace(std::string_view text) {
  for (std::string_view rest = text; BeginsWithSpace(rest);) text = rest;
  return text;
}

std::string_view WithoutTrailingSpace(std::string_view text) {
  while (!text.empty()) {
    const std::size_t start = CharacterStart(text, text.size() - 1);
    if (std::string_view last = text.substr(start); !BeginsWithSpace(last)) break;
    text = text.substr(0, start);
  }
  return text;
}

}  // namespace swarmflow::training
