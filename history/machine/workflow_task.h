#pragma once

// A run has at most one workflow task, which is due while it has unseen events, queries or updates:
//
//   none -> offered -> running -> none, with its commands recorded
//              ^          |
//              +- after a timeout or a lost worker, or after a failure and a backoff

#include <optional>

#include "history/machine/transition.h"

namespace swarmflow::history {

enum class TaskOutcome : std::uint8_t {
  kStale,      // The token is not the running task's.
  kDiscarded,  // The run moved on in a way that the task did not know; another task follows if need be.
  kFailed,     // The failure is in the report, and counts against the run only if it had unseen events.
  kCompleted,
};

// The task has no queries or updates yet; the caller adds them.
std::optional<pb::Task> StartWorkflowTask(Transition& change, const pb::TaskToken& token, SessionId session);

// Takes the commands out of `report`, and leaves the rest.
TaskOutcome ReportWorkflowTask(Transition& change, SessionId session, pb::Report& report);

void FailWorkflowTask(Transition& change, pb::Failure failure, Duration least_backoff = {});
void PinToBuild(Transition& change, const std::string& build_id);
// Takes back a task that has not started, so that another is offered in its place.
void WithdrawWorkflowTask(Transition& change);
void LoseWorkflowTask(Transition& change, const pb::TaskToken& token, SessionId session);
bool WorkflowTaskShouldGoOn(const Run& run, const pb::TaskToken& token, SessionId session);
// Offers the current task once more, under the same token.
void OfferWorkflowTask(Transition& change);
// The time that orders the workflow task in its queue, for a run that has unseen events.
TimePoint WorkflowTaskDueSince(const Run& run);
// Restarts the task's timeout, because the task has only now been handed to its worker.
void RestartWorkflowTaskClock(Transition& change, const pb::TaskToken& token);
void OnWorkflowTaskDeadline(Transition& change);

// Offers or withdraws the task as the state asks, and returns its next deadline.
TimePoint SettleWorkflowTask(Transition& change);

}  // namespace swarmflow::history
