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

// These record the workflow's commands.
void ScheduleActivity(Transition& change, pb::Event command);
void CancelActivity(Transition& change, pb::Event command);

// These follow TaskSource, in common/dispatch.h.
std::optional<pb::Task> StartActivity(Transition& change, const pb::TaskToken& token, SessionId session);
bool ReportActivity(Transition& change, SessionId session, pb::Report report);
void HeartbeatActivity(Transition& change, SessionId session, pb::Heartbeat heartbeat);
void LoseActivity(Transition& change, const pb::TaskToken& token, std::string_view reason);

void OnActivityDeadline(Transition& change, Activity& activity);

// Gives up the current attempt and its bookkeeping, before the event that ends the activity.
void ReleaseActivity(Transition& change, Activity& activity);

// Offers the activity if it is ready, and returns its next deadline.
TimePoint SettleActivity(Transition& change, Activity& activity);

const std::string& QueueOf(const Run& run, const Activity& activity);

}  // namespace swarmflow::history
