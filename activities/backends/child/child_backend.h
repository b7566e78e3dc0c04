#pragma once

#include "activities/backends/backend.h"

namespace swarmflow::training {

// Starts `command` as a backend on `device`, and passes each call on to it. Call it on the main thread.
// Throws std::invalid_argument if the backend has no such device.
std::unique_ptr<Backend> StartChildBackend(const std::vector<std::string>& command,
                                           const std::string& device);

}  // namespace swarmflow::training
