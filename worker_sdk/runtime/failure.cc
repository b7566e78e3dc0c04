#include "swarmflow/failure.h"

#include <array>
#include <format>

namespace swarmflow {

FailureError::FailureError(Failure failure)
    : std::runtime_error(failure.message), failure_(std::make_shared<const Failure>(std::move(failure))) {}

CanceledError::CanceledError() : FailureError({.kind = Failure::Kind::kCanceled, .message = "canceled"}) {}

ActivityError::ActivityError(std::string_view activity_type, Failure cause, RetryState retry_state)
    : FailureError({.type = "ActivityError",
                    .message = std::format("activity {} failed: {}", activity_type, cause.message),
                    .cause = std::make_shared<const Failure>(std::move(cause))}),
      retry_state_(retry_state) {}

ChildError::ChildError(std::string_view workflow_id, RunStatus status, Failure cause)
    : WorkflowError(status,
                    {.type = "ChildError",
                     .message = std::format("child workflow '{}' failed: {}", workflow_id, cause.message),
                     .cause = std::make_shared<const Failure>(std::move(cause))}) {}

std::string_view ToString(RunStatus status) {
  constexpr std::array kNames = {"running",    "completed",        "failed",   "canceled",
                                 "terminated", "continued_as_new", "timed_out"};
  const auto index = static_cast<std::size_t>(status);
  return index < kNames.size() ? kNames[index] : "unknown";
}

}  // namespace swarmflow
