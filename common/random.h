#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "common/time.h"

namespace swarmflow {

using RandomSource = std::function<std::uint64_t()>;

// From the operating system. Safe on any thread.
std::uint64_t SystemRandom();

// A version 7 UUID. Those made later sort later, which keeps index inserts together.
std::string MakeUuid(TimePoint now, const RandomSource& random);
inline std::string MakeUuid() { return MakeUuid(WallClock(), SystemRandom); }

bool IsUuid(std::string_view text);

}  // namespace swarmflow
