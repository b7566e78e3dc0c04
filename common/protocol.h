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

inline bool IsWorkflowTask(const pb::TaskToken& token) { return token.seq() == kWorkflowTaskSeq; }

// A token as a key for maps.
inline std::string TaskKey(const pb::TaskToken& token) {
  return token.run_id() + '/' + std::to_string(token.seq()) + '/' + std::to_string(token.attempt());
}

inline bool IsClosingCommand(const pb::Event& event) {
  return event.has_workflow_completed() || event.has_workflow_failed() || event.has_workflow_canceled() ||
         event.has_workflow_continued_as_new();
}

// Whether workflow code asks for this event.
inline bool IsCommand(const pb::Event& event) {
  return event.has_activity_scheduled() || event.has_activity_cancel_requested() ||
         event.has_timer_started() || event.has_timer_canceled() || event.has_memo_updated() ||
         IsClosingCommand(event);
}

// Whether workflow code must be told of this event.
inline bool WakesWorkflow(const pb::Event& event) {
  return event.has_workflow_started() || event.has_activity_completed() || event.has_activity_failed() ||
         event.has_timer_fired() || event.has_workflow_signaled() || event.has_workflow_cancel_requested();
}

inline pb::Failure MakeFailure(pb::Failure::Kind kind, std::string_view type, std::string_view message) {
  pb::Failure failure;
  failure.set_kind(kind);
  failure.set_type(type);
  failure.set_message(message);
  return failure;
}

}  // namespace swarmflow
