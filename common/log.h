#pragma once

#include <spdlog/logger.h>

#include <string>
#include <utility>
#include <vector>

namespace swarmflow {

using LogFields = std::vector<std::pair<const char*, std::string>>;

// Writes to standard error, with control characters escaped. SWARMFLOW_LOG sets the level: debug,
// info (the default), warn, error or off. With SWARMFLOW_LOG_FORMAT=json each line is an object, which
// also holds the `fields`. Use the result for one line: Log({{"worker", name}}).info(...).
spdlog::logger& Log(LogFields fields = {});

}  // namespace swarmflow
