#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace swarmflow {

using Duration = std::chrono::milliseconds;
using TimePoint = std::chrono::sys_time<Duration>;

inline constexpr TimePoint kNever = TimePoint::max();

constexpr std::int64_t ToMillis(TimePoint time) { return time.time_since_epoch().count(); }
constexpr TimePoint FromMillis(std::int64_t millis) { return TimePoint(Duration(millis)); }

TimePoint WallClock();

// "2030-01-31T12:00:00.000Z"
std::string FormatTime(TimePoint time);
// "250ms", "12s", "3m05s", "2h10m" or "30d"
std::string FormatDuration(Duration duration);

// Numbers with the units ms, s, m, h, d and w, as in "90s", "1.5h" or "2h30m"; or "0". At most 100 years.
std::optional<Duration> ParseDuration(std::string_view text);
// "2030-01-31", or with a time of day as in "2030-01-31T12:00:00+01:00". Without an offset it is UTC.
std::optional<TimePoint> ParseTime(std::string_view text);

}  // namespace swarmflow
