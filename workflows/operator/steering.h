#pragma once

#include "workflows/run.h"

namespace swarmflow::training {

// Serves the progress query and the operators' updates. They only change the state; the supervisor acts on
// it.
void AcceptSteering(const std::shared_ptr<Run>& run);

// These take the signals kControl and kRelocate in the same way, until they are canceled.
Task<> ListenForControls(Run& run);
Task<> ListenForRelocations(Run& run);

}  // namespace swarmflow::training
