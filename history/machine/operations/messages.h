// What runs tell each other: children's starts and ends, signals and cancellations. A message is stored
// with the event that causes it, and from then on does not need its run, which may close or be deleted.
#pragma once

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

Result<> ValidateChild(const pb::ChildRequested& request);

// Records a ChildRequested, ChildCancelRequested, SignalSent or CancelSent command.
void RecordMessageCommand(Transition& change, pb::Event command);

// Whether the sender of `message` waits for a receipt, which says if the message was accepted or refused.
inline bool WantsReceipt(const pb::Message& message) {
  return message.has_start() || message.has_signal() || message.has_cancel() || message.has_adopt_child() ||
         message.has_bulk();
}

// These three functions ignore a receipt or report that the run has already had, or no longer waits for.
void RecordReceipt(Transition& change, Seq seq, const Result<pb::RunReference>& receipt);
void RecordAdoption(Transition& change, Seq seq, const Result<pb::RunReference>& receipt);
void RecordChildReport(Transition& change, const pb::Message::ChildReport& report);

// Applies each child's parent-close policy, before the event that closes the run.
void ReleaseChildren(Transition& change);
// Sends the child's outcome to its parent, once the chain has ended. Each report needs its own `occasion`.
void ReportToParent(Transition& change, std::string_view occasion);

// Has each child of a run that a reset has made report to it, even if the child has reported to the old run.
void AdoptChildren(Transition& change);
// Whether `run` is the child that a message from its parent means.
bool IsChildOfSender(const Run& run, const pb::Message& message);

}  // namespace swarmflow::history
