#pragma once

// A backend that is built apart from the host, as a shared library, and runs in the host's process. The two
// share the C++ types of backend.h, so they must come from the same sources.

#include "activities/backends/backend.h"

namespace swarmflow::training {

// Adds a backend for each device of --device. Throws std::invalid_argument if one is not there.
extern "C" [[gnu::visibility("default")]] void SwarmflowOpenBackends(const std::vector<std::string>& devices,
                                                                     Backends& backends);

}  // namespace swarmflow::training
