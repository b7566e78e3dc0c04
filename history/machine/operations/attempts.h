#pragma once

// An activity's current attempt: finding it, its timeouts, and the ways in which it ends.

#include <optional>

#include "history/machine/transition.h"

namespace swarmflow::history {

inline constexpr std::string_view kScheduleToStart = "ScheduleToStart";
inline constexpr std::string_view kScheduleToClose = "ScheduleToClose";
inline constexpr std::string_view kStartToClose = "StartToClose";
inline constexpr std::string_view kHeartbeat = "Heartbeat";

struct Timeout {
  TimePoint time;
  std::string_view type;
};

TimePoint FinalDeadline(const Activity& activity);
Timeout NextTimeout(const Activity& activity);
pb::Failure TimeoutFailure(const Activity& activity, std::string_view type);
pb::Failure CanceledUnstarted();

// These two return null unless the token names an activity's current attempt.
Activity* FindAttempt(Run& run, const pb::TaskToken& token);
Activity* FindRunningAttempt(Run& run, const pb::TaskToken& token, std::optional<SessionId> session);
// Whether the session has the attempt, or may take it.
bool IsFor(const Activity& activity, SessionId session);
pb::TaskToken CurrentToken(const Run& run, const Activity& activity);

void StoreAttempt(Transition& change, Activity& activity);
void WithdrawAttempt(Transition& change, Activity& activity);
// Gives up the current attempt and its bookkeeping, before the event that ends the activity.
void ReleaseActivity(Transition& change, Activity& activity);

// These three may end the activity, and so invalidate the reference. Only FailAttempt consults the retry
// policy.
void FailAttempt(Transition& change, Activity& activity, pb::Failure failure, Duration least_delay = {});
void FailActivity(Transition& change, Activity& activity, pb::Failure failure, pb::RetryState state);
void CompleteActivity(Transition& change, Activity& activity, pb::Payload result, bool by_operator = false);

}  // namespace swarmflow::history
