#pragma once

// Operations on all of a run's task offers to matching at once: parking, offering again and timeouts.

#include <functional>
#include <optional>

#include "history/machine/transition.h"

namespace swarmflow::history {

struct QueueWait {
  int tasks = 0;
  TimePoint since = kNever;
};
using QueueWaits = std::map<TaskClass, QueueWait>;

TaskClass ClassOfWorkflowTask(const Run& run);
TaskClass ClassOf(const Run& run, const Activity& activity);
pb::TaskOffer MakeOffer(const TaskClass& task_class, pb::TaskToken token, TimePoint due_since);

// Whether the run has a task of this class that no worker has started, and that was due by `time`.
bool WaitsWith(const Run& run, const TaskClass& task_class, TimePoint time);

// Returns the queues that the run waits on, provided that it can be parked, which requires that none of its
// tasks is running on a worker or pinned to one.
std::optional<QueueWaits> WaitsIfParkable(const Run& run);

// Takes back every offer of a parkable run. Resume makes them again.
std::vector<pb::TaskToken> Park(Run& run);

// Offers again the tasks that matching has forgotten: those of the queues for which `lost` holds.
void OfferAgain(Transition& change, const std::function<bool(const std::string& task_queue)>& lost);

// Restarts timeouts after a period in which heartbeats could not arrive, so that workers are not blamed.
void RestartTimeouts(Transition& change);

}  // namespace swarmflow::history
