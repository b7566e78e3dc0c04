#include "common/json.h"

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

// JSON's syntax is ASCII, and its strings may spell any UTF-16 unit as an escape.
std::string FromUtf16(std::string_view text) {
  const std::size_t high = text.starts_with("\xfe") ? 0 : 1;
  std::string out;
  for (std::size_t i = 2; i + 1 < text.size(); i += 2) {
    const unsigned unit =
        (static_cast<unsigned char>(text[i + high]) << 8U) | static_cast<unsigned char>(text[i + 1 - high]);
    out += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : std::format("\\u{:04x}", unit);
  }
  return out;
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
    } else if (!Trim(rest.substr(0, 1)).empty()) {
      if (comma != kNone && (rest[0] == '}' || rest[0] == ']')) text[comma] = ' ';
      comma = rest[0] == ',' ? i : kNone;
      if (rest[0] != '"') continue;
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    }
  }
}

}  // namespace

Json ReadJson(std::string_view text) { return Parse(text, /*typed=*/false); }

Json ReadTypedJson(std::string_view text) {
  const bool wide = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  std::string plain = wide ? FromUtf16(text) : std::string(text);
  BlankTrailingCommas(plain);
  return Parse(plain, /*typed=*/true);
}

}  // namespace swarmflow
