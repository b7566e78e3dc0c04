// How a run begins and ends, and what reaches it from outside.
#pragma once

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

Result<> ValidateSpec(const pb::WorkflowSpec& spec);
Result<> ValidateSignal(const pb::WorkflowSignaled& signal);

// For StartRun and ContinueRun, `change.run` must have its key and ids, and no events.
void StartRun(Transition& change, pb::WorkflowSpec spec,
              const std::optional<pb::Parent>& parent = std::nullopt);
// Starts the run that follows `previous`, which must continue. After continuing as new it inherits the
// memo, the attributes, the signals that were not read and a request to cancel. A retry begins as
// `previous` did.
void ContinueRun(Transition& change, const Run& previous);

Result<> SignalRun(Transition& change, pb::WorkflowSignaled signal);
void RequestCancel(Transition& change, const std::string& reason);
Result<> TerminateRun(Transition& change, const std::string& reason, bool replaced = false);
void TimeOutRun(Transition& change);

// Records a closing event, gives up all that is pending, and tells the children and the parent.
void CloseRun(Transition& change, pb::Event event);

Result<> CheckOpen(const Run& run);
// Returns an error if adding this many events and bytes would take the history past a limit.
Result<> CheckHistoryRoom(const Run& run, std::int64_t events, std::size_t bytes);

}  // namespace swarmflow::history
