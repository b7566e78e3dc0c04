#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace swarmflow {

using Duration = std::chrono::milliseconds;
using TimePoint = std::chrono::sys_time<Duration>;

inline constexpr TimePoint kNever = TimePoint::max();

constexpr std::int64_t ToMillis(TimePoint time) { return time.time_since_epoch().count(); }
constexpr TimePoint FromMillis(std::int64_t millis) { return TimePoint(Duration(millis)); }

TimePoint WallClock();

// "2030-01-31T12:00:00.000Z"
std::string FormatTime(TimePoint time);
// "250ms", "12s", "3m05s" or "2h10m"
std::string FormatDuration(Duration duration);

}  // namespace swarmflow
