#pragma once

#include "workflows/state/run.h"

namespace swarmflow::training {

inline constexpr std::string_view kOperatorsPause = "an operator has paused it";

// Serves the progress query and the operators' updates. They only change the state; the trainer acts on it.
void AcceptSteering(const std::shared_ptr<Run>& run);

// Likewise for kControl and kRelocate, until they are canceled.
Task<> ListenForControls(Run& run);
Task<> ListenForRelocations(Run& run);

}  // namespace swarmflow::training
