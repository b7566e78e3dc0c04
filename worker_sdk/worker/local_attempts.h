#pragma once

#include "worker_sdk/worker/held_tasks.h"
#include "worker_sdk/worker/workflow_cache.h"

namespace swarmflow::internal {

// How a worker runs local attempts.
struct LocalExecutor {
  // Runs the attempt, on a thread of its own if the function blocks.
  std::function<void(const ActivityFunction&, std::shared_ptr<Attempt>)> run;
  std::function<void(Duration delay, Callback<>)> after;
};

// Reports a workflow task, once the local attempts at the activities that it scheduled have ended or timed
// out. Their outcomes travel in its report, so the server records an activity and its result in one commit.
// An activity that gets no outcome here goes to its queue like any other.
void ReportWithLocalAttempts(DoneTask done, const Functions& functions,
                             const std::shared_ptr<HeldTasks>& tasks, const LocalExecutor& executor);

}  // namespace swarmflow::internal
