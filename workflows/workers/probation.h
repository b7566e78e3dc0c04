#pragma once

// Workers that keep being lost: killed for their memory, or preempted within seconds. Each such loss can cost
// all the steps since the last checkpoint, so the run uses their next processes ever later, and with less.

#include <string>

#include "swarmflow/definitions.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// Counts the loss of a worker that had layers, unless it had had them for long.
void RecordLoss(v1::WorkerPoolState& state, const v1::TrainingState& run, const v1::PooledWorker& lost,
                TimePoint now);

// Gives an entry the record that concerns it, if there is one: that of its name, or else that of all workers.
void ApplyLosses(const v1::WorkerPoolState& state, v1::PooledWorker& entry);

// Until then, the worker gets layers only if the run cannot do without it.
TimePoint ProbationEnd(const v1::PooledWorker& entry);
// Whether the worker has stayed up while newer ones came and were lost. If the run must use workers that are
// on probation, it takes these first.
bool HasOutlivedTheLost(const v1::WorkerPoolState& state, const v1::PooledWorker& entry, TimePoint now);
std::string DescribeProbation(const v1::PooledWorker& entry);

}  // namespace swarmflow::training
