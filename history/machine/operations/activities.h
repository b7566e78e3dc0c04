#pragma once

// An activity's life:
//
//   scheduled -> queued -> running -> completed, failed or canceled
//                  ^          |
//                  +- backing off, after a failure, a timeout or a lost worker
//
// A token names one attempt. Whatever arrives with another attempt's token changes nothing.

#include <optional>

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

Result<> ValidateActivity(const pb::ActivityScheduled& request);

// These two functions record the workflow's commands.
void ScheduleActivity(Transition& change, pb::Event command);
void CancelActivity(Transition& change, pb::Event command);

// The next four functions handle the kinds of TaskRequest in internal.proto. `session` is empty for a client
// that has only the token.
std::optional<pb::Task> StartActivity(Transition& change, const pb::TaskToken& token, SessionId session);
bool ReportActivity(Transition& change, std::optional<SessionId> session, pb::Report report);
// Returns the activity, or null if that attempt is not running.
const Activity* HeartbeatActivity(Transition& change, std::optional<SessionId> session,
                                  pb::Heartbeat heartbeat);
bool ActivityShouldGoOn(Run& run, const pb::TaskToken& token, SessionId session);

// Takes the outcome of a first attempt that the workflow's worker made, in the transition that schedules it.
void ReportLocalAttempt(Transition& change, SessionId session, pb::Report report);

// Restarts the attempt's timeouts, because the task has only now been handed to its worker.
void RestartActivityClock(Transition& change, const pb::TaskToken& token);
// Ends the activities that were asked to cancel. Use it after a reset, when no attempt is running that could
// confirm a cancellation.
void DropCanceledActivities(Transition& change);

void OnActivityDeadline(Transition& change, Activity& activity);

// Offers the activity if it is ready, and returns its next deadline.
TimePoint SettleActivity(Transition& change, Activity& activity);

bool IsStuck(const Activity& activity);
const std::string& QueueOf(const Run& run, const Activity& activity);
// The build that the activity is pinned to, if any: its run's, unless it goes to another queue or to one
// worker.
std::string BuildOf(const Run& run, const Activity& activity);

}  // namespace swarmflow::history
