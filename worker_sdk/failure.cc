#include "swarmflow/failure.h"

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

}  // namespace swarmflow
