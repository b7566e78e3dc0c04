#pragma once

#include <spdlog/logger.h>

namespace swarmflow {

// Writes to standard error, with control characters escaped. SWARMFLOW_LOG sets the level: debug,
// info (the default), warn, error or off.
spdlog::logger& Log();

}  // namespace swarmflow
