#pragma once

// Checks a backend on small models. A file of cases gives each one's configuration, and what the CPU makes of
// it in each precision.

#include <ostream>

#include "activities/backends/backend.h"
#include "common/files.h"

namespace swarmflow::training {

// Prints a line of JSON on the device, and then one for each case and precision, whose "failures" lists what
// is wrong.
void CheckCases(const Backend& backend, const fs::path& file, std::ostream& output);

// Prints the file with this backend's results in place of those that it has.
void RecordCases(const Backend& backend, const fs::path& file, std::ostream& output);

}  // namespace swarmflow::training
