#pragma once

// How a run begins and ends, and what reaches it from outside.

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

// `change.run` must have its key and ids, and no events. An empty chain id begins a new chain.
void StartRun(Transition& change, pb::WorkflowStarted started);

// Starts the run that follows `previous`, which has just continued as new. It inherits the memo, the
// signals that were not read and a request to cancel.
void ContinueRun(Transition& change, const Run& previous);

Result<> SignalRun(Transition& change, const std::string& name, pb::Payload input);
void RequestCancel(Transition& change, const std::string& reason);
Result<> TerminateRun(Transition& change, const std::string& reason);

// Records a closing event, and gives up all that is pending.
void CloseRun(Transition& change, pb::Event event);

// An error if the history, with this much more, would be past a limit.
Result<> CheckHistoryRoom(const Run& run, std::int64_t events, std::size_t bytes);

}  // namespace swarmflow::history
