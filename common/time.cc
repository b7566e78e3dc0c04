#include "common/time.h"

#include <absl/strings/ascii.h>

#include <charconv>
#include <format>
#include <map>
#include <sstream>

#include "common/contracts/limits.h"

namespace swarmflow {

TimePoint WallClock() { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }

std::string FormatTime(TimePoint time) { return std::format("{:%FT%T}Z", time); }

std::string FormatDuration(Duration duration) {
  const std::int64_t seconds = duration.count() / 1000;
  if (seconds == 0) return std::format("{}ms", duration.count());
  if (seconds < 60) return std::format("{}s", seconds);
  if (seconds < 3600) return std::format("{}m{:02}s", seconds / 60, seconds % 60);
  const std::int64_t hours = seconds / 3600;
  if (hours < 48) return std::format("{}h{:02}m", hours, seconds / 60 % 60);
  return hours % 24 == 0 ? std::format("{}d", hours / 24) : std::format("{}d{:02}h", hours / 24, hours % 24);
}

std::optional<Duration> ParseDuration(std::string_view text) {
  static const std::map<std::string, double, std::less<>> millis_in = {
      {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86'400e3}, {"w", 604'800e3}};
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (lower == "0") return Duration(0);
  double total = 0;
  std::string_view rest = lower;
  do {
    double number = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number, std::chars_format::fixed);
    rest = {end, rest.end()};
    const auto unit = millis_in.find(rest.substr(0, rest.find_first_of("0123456789")));
    if (error != std::errc() || number < 0 || unit == millis_in.end()) return std::nullopt;
    total += number * unit->second;
    rest.remove_prefix(unit->first.size());
  } while (!rest.empty());
  if (total <= static_cast<double>(kMaxDuration.count())) return Duration(std::llround(total));
  return std::nullopt;
}

std::optional<TimePoint> ParseTime(std::string_view text) {
  std::string normal = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::ranges::replace(normal, ' ', 't');
  if (normal.ends_with('z')) normal.pop_back();
  for (const char* format : {"%Ft%T%Ez", "%Ft%T", "%Ft%R%Ez", "%Ft%R", "%F"}) {
    std::istringstream stream(normal);
    TimePoint time;
    if (std::chrono::from_stream(stream, format, time) && stream.peek() == EOF) return time;
  }
  return std::nullopt;
}

}  // namespace swarmflow
