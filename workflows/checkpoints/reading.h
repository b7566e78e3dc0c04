#pragma once

// One worker's failure to read a checkpoint says as much of the worker as of the checkpoint. These tell the
// two apart by asking other workers.

#include "workflows/run.h"

namespace swarmflow::training {

// Acts on RecoveryLog::FailedReader. If some worker can read the newest checkpoint, those that cannot are
// left out. The run takes an older checkpoint only from a worker that reads it whole and finds each newer one
// damaged, and never goes back to its beginning. Otherwise this says why the run is held up, and waits a
// while.
Task<> FindReadableCheckpoint(Run& run);

// Why a worker must not take part, if it cannot see the newest checkpoint and others can.
Task<std::optional<std::string>> CheckView(Run& run, v1::StageWorker worker,
                                           std::optional<v1::StageWorker> witness);

}  // namespace swarmflow::training
