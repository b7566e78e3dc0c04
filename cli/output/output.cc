#include "cli/output/output.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <iostream>

#include "common/text.h"
#include "common/time.h"

namespace swarmflow::cli {
namespace {

// The columns that text takes on a terminal, as std::format reckons them when it pads.
std::size_t Columns(const std::string& text) {
  const std::size_t room = (2 * text.size()) + 1;
  return room - (std::formatted_size("{:<{}}", text, room) - text.size());
}

}  // namespace

void Globals::Print(const OrderedJson& json, const Rows& rows) const {
  if (WantsJson()) {
    std::cout << JsonText(json) << '\n';
    return;
  }
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], Columns(Printable(row[i])));
  }
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i)
      std::cout << std::format("{:<{}}", Printable(row[i]), widths[i] + 2);
    std::cout << Printable(row.back()) << '\n';
  }
}

void Tell(std::string_view text) { std::cerr << Printable(text) + '\n'; }

std::string ShellWord(std::string_view text) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_./:").contains(static_cast<char>(letter));
  };
  return std::ranges::all_of(text, plain) ? std::string(text)
                                          : "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

std::string ShowTime(TimePoint time) {
  const std::time_t seconds = ToMillis(time) / 1000;
  std::tm local{};
  std::array<char, 32> text{};
  localtime_r(&seconds, &local);
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &local)};
}

std::string ShowDistance(TimePoint time) {
  const Duration ahead = time - WallClock();
  return ahead > Duration(0) ? "in " + FormatDuration(ahead) : FormatDuration(-ahead) + " ago";
}

OrderedJson TimeOrNull(std::optional<TimePoint> time) {
  return time ? OrderedJson(FormatTime(*time)) : OrderedJson();
}

std::string ShowPairs(const std::map<std::string, std::string>& pairs) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : pairs) parts.push_back(key + '=' + value);
  return absl::StrJoin(parts, ", ");
}

std::string Readable(const OrderedJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, OrderedJson::error_handler_t::replace);
}

std::string JsonText(const OrderedJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace);
}

OrderedJson ShowPayload(const Payload& payload) {
  try {
    return Decode<nlohmann::json>(payload);
  } catch (const CodecError&) {
    return std::format("<{}, through codec {}>", FormatBytes(payload.data.size()),
                       payload.metadata.at("codec"));
  } catch (const DecodeError&) {
    return std::format("<{} of {}>", FormatBytes(payload.data.size()),
                       payload.encoding == Payload::Encoding::kProtobuf ? "Protobuf" : "bytes");
  }
}

}  // namespace swarmflow::cli
