#pragma once

// Carries out the response to a fault, and keeps the account of each recovery.

#include "workflows/recovery/fault.h"
#include "workflows/run.h"

namespace swarmflow::training {

// Does what RespondTo decides. Gives how long to wait before going on.
Duration HandleFailure(Run& run, const Fault& fault);

// Arranges for a step that must not be applied to be computed elsewhere, or pauses the run if that has been
// tried. Throws RecoverableFailure.
[[noreturn]] void RejectStep(Run& run, const BadStep& bad);
// After an update: quarantines the workers that had got the step wrong, and ends a recovery that has caught
// up.
void NoteStep(Run& run);

// For a placement that has found a worker gone, that has to go back to the store, or that is complete.
void NoteLoss(Run& run, const v1::StageWorker& worker);
void FallBackToStore(Run& run);
void FallBackToStore(Run& run, const std::set<std::uint32_t>& islands);
void NotePlaced(Run& run);

// Shows the run as paused until what it keeps trying has worked.
void BlockOn(Run& run, const std::string& cause);

// If the worker had layers, its loss becomes the cause of the current recovery, which may have begun with a
// broken link.
void BlameLostWorker(Run& run, const v1::StageWorker& worker);

}  // namespace swarmflow::training
