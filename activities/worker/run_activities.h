#pragma once

#include "activities/stage/worker_resources.h"
#include "swarmflow/worker.h"

namespace swarmflow::training {

// Registers the activities that concern a run as a whole, and that any stage worker can do. `resources`
// must outlive the worker's Run.
void ServeRunActivities(Worker& worker, const Client& client, const std::string& task_queue,
                        const WorkerResources& resources);

}  // namespace swarmflow::training
