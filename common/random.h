#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "common/time.h"

namespace swarmflow {

using RandomSource = std::function<std::uint64_t()>;

// Returns random bits from the operating system. Safe on any thread.
std::uint64_t SystemRandom();

// Makes a version 7 UUID. Later UUIDs sort later, which keeps index inserts together.
std::string MakeUuid(TimePoint now, const RandomSource& random);
inline std::string MakeUuid() { return MakeUuid(WallClock(), SystemRandom); }

// The time that MakeUuid was given, or 1970 for text that is no UUID.
TimePoint TimeOfUuid(std::string_view uuid);

bool IsUuid(std::string_view text);

}  // namespace swarmflow
