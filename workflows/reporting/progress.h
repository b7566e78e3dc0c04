#pragma once

#include "workflows/state/run_state.h"

namespace swarmflow::training {

// What users see of a run. It is derived from the state each time, and no decision reads it.
Progress ProgressOf(const RunState& run, TimePoint now, const std::optional<std::string>& waiting_for);

}  // namespace swarmflow::training
