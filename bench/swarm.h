#pragma once

// Benchmarks of training on unreliable and uneven workers. Each works in `folder`.

#include <nlohmann/json.hpp>

#include "common/files.h"

namespace swarmflow::bench {

// Writes a plot of the runs to `plot`, unless that is empty.
nlohmann::ordered_json MeasureFaults(const fs::path& folder, const fs::path& plot);
nlohmann::ordered_json MeasureStraggler(const fs::path& folder);

}  // namespace swarmflow::bench
