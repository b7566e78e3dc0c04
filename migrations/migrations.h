#pragma once

#include <span>
#include <string_view>

namespace swarmflow {

// The SQL files of this folder, in order. A database that has had the first n is at schema version n.
// Each after the first begins with "-- Usable from version M.", the oldest server that can go on beside it.
std::span<const std::string_view> Migrations();

}  // namespace swarmflow
