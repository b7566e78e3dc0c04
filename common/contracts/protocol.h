#pragma once

// What servers and workers must agree on about the protocol's messages.

#include <cstdint>
#include <string>

#include "swarmflow/v1/events.pb.h"
#include "swarmflow/v1/worker.pb.h"

namespace swarmflow {

namespace pb = v1;

using SessionId = std::uint64_t;

inline constexpr std::uint32_t kWorkflowTaskSeq = 0;

inline constexpr std::uint32_t kDefaultPriority = 3;
inline constexpr std::uint32_t kLastPriority = 5;

inline std::uint32_t LevelOf(const pb::Priority& priority) {
  return priority.level() == 0 ? kDefaultPriority : priority.level();
}

inline bool IsWorkflowTask(const pb::TaskToken& token) { return token.seq() == kWorkflowTaskSeq; }

// A token as a key for maps.
inline std::string TaskKey(const pb::TaskToken& token) {
  return token.run_id() + '/' + std::to_string(token.seq()) + '/' + std::to_string(token.attempt());
}

inline bool IsClosingCommand(const pb::Event& event) {
  return event.has_workflow_completed() || event.has_workflow_failed() || event.has_workflow_canceled() ||
         event.has_workflow_continued_as_new();
}

// Whether a workflow task asks for this event.
inline bool IsCommand(const pb::Event& event) {
  using enum pb::Event::KindCase;
  switch (event.kind_case()) {
    case kActivityScheduled:
    case kActivityCancelRequested:
    case kTimerStarted:
    case kTimerCanceled:
    case kChildRequested:
    case kChildCancelRequested:
    case kSignalSent:
    case kCancelSent:
    case kUpdateAccepted:
    case kUpdateCompleted:
    case kSideEffectRecorded:
    case kPatchMarked:
    case kMemoUpdated:
    case kAttributeUpdated: return true;
    default: return IsClosingCommand(event);
  }
}

// Whether workflow code must be told of this event.
inline bool WakesWorkflow(const pb::Event& event) {
  using enum pb::Event::KindCase;
  switch (event.kind_case()) {
    case kWorkflowStarted:
    case kWorkflowReset:
    case kWorkflowSignaled:
    case kWorkflowCancelRequested:
    case kActivityCompleted:
    case kActivityFailed:
    case kTimerFired:
    case kChildStarted:
    case kChildClosed:
    case kMessageDelivered:
    case kMessageRefused: return true;
    default: return false;
  }
}

inline pb::Failure MakeFailure(pb::Failure::Kind kind, std::string_view type, std::string_view message) {
  pb::Failure failure;
  failure.set_kind(kind);
  failure.set_type(type);
  failure.set_message(message);
  return failure;
}

// The status that a run has after this event.
inline pb::RunStatus StatusAfter(const pb::Event& event) {
  using enum pb::Event::KindCase;
  switch (event.kind_case()) {
    case kWorkflowCompleted: return pb::RUN_STATUS_COMPLETED;
    case kWorkflowFailed: return pb::RUN_STATUS_FAILED;
    case kWorkflowCanceled: return pb::RUN_STATUS_CANCELED;
    case kWorkflowTerminated: return pb::RUN_STATUS_TERMINATED;
    case kWorkflowContinuedAsNew: return pb::RUN_STATUS_CONTINUED_AS_NEW;
    case kWorkflowTimedOut: return pb::RUN_STATUS_TIMED_OUT;
    default: return pb::RUN_STATUS_RUNNING;
  }
}

// Memo keys that the SDK and the server share. The first holds why the run must not be reset, as bytes. The
// second holds the last things that its code has dropped, as a JSON list of sentences.
inline constexpr const char* kNoResetMemo = "swarmflow.no_reset";
inline constexpr const char* kDroppedMemo = "swarmflow.dropped";

// What a closing event means to those who wait for the workflow. Empty for any other event, and for
// continuing as new.
inline pb::Outcome OutcomeOf(const pb::Event& event) {
  pb::Outcome outcome;
  if (event.has_workflow_completed()) {
    *outcome.mutable_result() = event.workflow_completed().result();
  } else if (event.has_workflow_failed()) {
    *outcome.mutable_failure() = event.workflow_failed().failure();
  } else if (event.has_workflow_timed_out()) {
    *outcome.mutable_failure() = event.workflow_timed_out().failure();
  } else if (event.has_workflow_canceled()) {
    *outcome.mutable_failure() = MakeFailure(pb::Failure::CANCELED, "", "the workflow was canceled");
  } else if (event.has_workflow_terminated()) {
    const std::string& reason = event.workflow_terminated().reason();
    *outcome.mutable_failure() =
        MakeFailure(pb::Failure::APPLICATION, "Terminated",
                    "the workflow was terminated" + (reason.empty() ? "" : ": " + reason));
  }
  return outcome;
}

}  // namespace swarmflow
