#pragma once

// What a run makes of a failure, and its account of each recovery.

#include "workflows/state/run.h"

namespace swarmflow::training {

// Blames whoever is at fault, and ends the placement or pauses the run. Gives how long to wait before going
// on.
Duration HandleFailure(Run& run, const RecoverableFailure& setback);

// Acts on a step that cannot be decided: has it computed elsewhere, or pauses the run.
[[noreturn]] void Dispute(Run& run, const BadStep& bad);
// After a decided step: judges the suspects, if it had been doubted, and ends a recovery that has caught up.
void NoteStep(Run& run);

// A placement has found a worker gone, has had to go back to the store, or is complete.
void NoteLoss(Run& run, const v1::StageWorker& worker);
void GoBack(Run& run);
void NotePlaced(Run& run);

// Shows the run as paused, until what it is trying has worked.
void PauseUntilMended(Run& run, const std::string& cause);

}  // namespace swarmflow::training
