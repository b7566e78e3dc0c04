#include "common/json.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <format>
#include <set>
#include <vector>

#include "common/text.h"

namespace swarmflow {
namespace {

using Json = nlohmann::json;

Json Parse(std::string_view text, bool typed) {
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMaxJsonDepth)
      throw std::invalid_argument(std::format("it nests more than {} deep", kMaxJsonDepth));
    if (!typed) return true;
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      throw std::invalid_argument(
          std::format("the key {} is given twice; remove one", Abbreviate(value.dump(), 80)));
    }
    return true;
  };
  // The parser is slower with a callback, and text with few brackets cannot nest deeply.
  const bool shallow =
      !typed && std::ranges::count_if(text, [](char c) { return c == '[' || c == '{'; }) < kMaxJsonDepth;
  try {
    return Json::parse(text, shallow ? nullptr : Json::parser_callback_t(check), /*allow_exceptions=*/true,
                       /*ignore_comments=*/typed);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It begins with "[json.exception...] ".
    throw std::invalid_argument(ValidUtf8(Abbreviate(message.substr(message.find(' ') + 1), 300)));
  }
}

// Blanks each comma that only white space and comments separate from a closing bracket.
void BlankTrailingCommas(std::string& text) {
  constexpr std::size_t kNone = std::string::npos;
  std::size_t comma = kNone;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = std::string_view(text).substr(i);
    if (rest.starts_with("//")) {
      i = std::min(text.find_first_of("\r\n", i), text.size());
    } else if (rest.starts_with("/*")) {
      i = std::min(text.find("*/", i + 2), text.size()) + 1;
    } else if (!absl::StripAsciiWhitespace(rest.substr(0, 1)).empty()) {
      if (comma != kNone && (rest[0] == '}' || rest[0] == ']')) text[comma] = ' ';
      comma = rest[0] == ',' ? i : kNone;
      if (rest[0] != '"') continue;
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    }
  }
}

// NOLINTBEGIN(readability-identifier-naming)
struct HugeIntegerFinder final : Json::json_sax_t {
  bool number_float(double /*value*/, const std::string& text) override {
    if (text.find_first_of(".eE") == std::string::npos) found = Abbreviate(text, 80);
    return !found;
  }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return true; }
  bool key(std::string& /*name*/) override { return true; }
  bool end_object() override { return true; }
  bool start_array(std::size_t /*size*/) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  std::optional<std::string> found;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

std::optional<std::string> FindHugeInteger(std::string_view text) {
  const auto is_digit = [](char each) { return each >= '0' && each <= '9'; };
  if (std::ranges::search_n(text, 19, true, {}, is_digit).empty()) return std::nullopt;
  HugeIntegerFinder finder;
  Json::sax_parse(text, &finder, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return finder.found;
}

Json ReadJson(std::string_view text) { return Parse(text, /*typed=*/false); }

Json ReadTypedJson(std::string_view text) {
  if (ValidUtf8(text) != text) throw std::invalid_argument("it is not in UTF-8; save it as UTF-8");
  std::string plain(text);
  BlankTrailingCommas(plain);
  if (const std::optional<std::string> digits = FindHugeInteger(plain))
    throw std::invalid_argument(
        std::format("the integer {} does not fit in 64 bits; write it as a string", *digits));
  return Parse(plain, /*typed=*/true);
}

}  // namespace swarmflow
