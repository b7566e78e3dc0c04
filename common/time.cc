#include "common/time.h"

#include <format>

namespace swarmflow {

TimePoint WallClock() { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }

std::string FormatTime(TimePoint time) { return std::format("{:%FT%T}Z", time); }

std::string FormatDuration(Duration duration) {
  const std::int64_t seconds = duration.count() / 1000;
  if (seconds == 0) return std::format("{}ms", duration.count());
  if (seconds < 60) return std::format("{}s", seconds);
  if (seconds < 3600) return std::format("{}m{:02}s", seconds / 60, seconds % 60);
  return std::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
}

}  // namespace swarmflow
