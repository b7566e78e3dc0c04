#pragma once

// A FailureError that leaves workflow code ends the run. Any other exception is taken for a bug: it
// fails only the workflow task, and the run waits for corrected code.

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "swarmflow/definitions.h"
#include "swarmflow/payload.h"

namespace swarmflow {

// What history records of an error.
struct Failure {
  enum class Kind : std::uint8_t { kApplication, kTimeout, kCanceled, kWorkerLost };

  Kind kind = Kind::kApplication;
  // For kApplication, your name for the error. For kTimeout, which one: "ScheduleToStart",
  // "StartToClose", "ScheduleToClose" or "Heartbeat" of an activity, "Run" or "Execution" of a workflow,
  // or "Scope" from WithTimeout.
  std::string type{};
  std::string message{};
  bool non_retryable = false;
  // Overrides the retry policy's next interval.
  Duration next_retry{};
  // Yours to set. For kTimeout, the last heartbeat's details.
  std::optional<Payload> details{};
  std::shared_ptr<const Failure> cause{};
};

class FailureError : public std::runtime_error {
 public:
  explicit FailureError(Failure failure);

  [[nodiscard]] const Failure& GetFailure() const { return *failure_; }

 private:
  std::shared_ptr<const Failure> failure_;
};

// Throw it from an activity to steer retries, or from a workflow to fail it:
//
//   throw ApplicationError({.type = "CardDeclined", .message = "...", .non_retryable = true});
class ApplicationError : public FailureError {
 public:
  using FailureError::FailureError;
};

// What was waited for has been canceled. An activity throws it to confirm a cancellation.
class CanceledError : public FailureError {
 public:
  CanceledError();
};

// Why an activity was not tried again.
enum class RetryState : std::uint8_t { kNonRetryable = 1, kMaximumAttempts, kTimeout, kCancelRequested };

// An activity has failed for good.
class ActivityError : public FailureError {
 public:
  ActivityError(std::string_view activity_type, Failure cause, RetryState retry_state);

  // How its last attempt ended.
  [[nodiscard]] const Failure& Cause() const { return *GetFailure().cause; }
  [[nodiscard]] RetryState GetRetryState() const { return retry_state_; }

 private:
  RetryState retry_state_;
};

enum class RunStatus : std::uint8_t {
  kRunning,
  kCompleted,
  kFailed,
  kCanceled,
  kTerminated,
  kContinuedAsNew,
  kTimedOut
};

// "running", "completed", "failed", "canceled", "terminated", "continued_as_new" or "timed_out".
std::string_view ToString(RunStatus status);

// A workflow that a client waited for has ended without a result.
class WorkflowError : public FailureError {
 public:
  WorkflowError(RunStatus status, Failure failure) : FailureError(std::move(failure)), status_(status) {}

  [[nodiscard]] RunStatus Status() const { return status_; }

 private:
  RunStatus status_;
};

// A child has ended without a result, other than by a cancellation that its parent asked for.
class ChildError : public WorkflowError {
 public:
  ChildError(std::string_view workflow_id, RunStatus status, Failure cause);

  [[nodiscard]] const Failure& Cause() const { return *GetFailure().cause; }
};

// An update was rejected, and so changed nothing, or its handler failed.
class UpdateError : public FailureError {
 public:
  UpdateError(Failure failure, bool rejected) : FailureError(std::move(failure)), rejected_(rejected) {}

  [[nodiscard]] bool Rejected() const { return rejected_; }

 private:
  bool rejected_;
};

}  // namespace swarmflow
