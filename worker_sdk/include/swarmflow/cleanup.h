// C++ allows no co_await in a catch block or a destructor, so workflows use these helpers instead. A Task
// does nothing until it is awaited, so a Task that is passed here runs only when the helper reaches it.
#pragma once

#include <expected>
#include <vector>

#include "swarmflow/workflow.h"

namespace swarmflow {

// Gives the value, or the failure in place of a FailureError, cancellation included.
template <class T, template <class> class Awaitable>
Task<std::expected<T, Failure>> Try(Awaitable<T> awaitable) {
  try {
    if constexpr (std::is_void_v<T>) {
      co_await std::move(awaitable);
      co_return std::expected<void, Failure>();
    } else {
      co_return co_await std::move(awaitable);
    }
  } catch (const FailureError& error) {
    co_return std::unexpected(error.GetFailure());
  }
}

// Runs `body`, and then `cleanup`, shielded, whether `body` has succeeded, failed or been canceled. The
// outcome is that of `body`, unless `cleanup` fails. After a failure, what `body` left running ends first.
template <class T>
Task<T> Finally(WorkflowContext& context, Task<T> body, Task<> cleanup) {
  const Future<T> outcome = context.Spawn(std::move(body));
  if (!co_await Try(outcome) && internal::Strict()) co_await context.CancelAndDrain(outcome);
  co_await context.Shield(std::move(cleanup));
  co_return outcome.Get();
}

// Cancels `body` after `timeout`, and waits for it to stop. If it stops with CanceledError, this throws a
// FailureError of kind kTimeout.
template <class T>
Task<T> WithTimeout(WorkflowContext& context, Duration timeout, Task<T> body) {
  const Future<T> outcome = context.Spawn(std::move(body));
  const Future<void> timer = context.Sleep(timeout);
  const bool late = co_await WhenAny(outcome, timer) == 1 && !context.Canceled();
  timer.Cancel();
  outcome.Cancel();
  try {
    co_return co_await outcome;
  } catch (const CanceledError&) {
    if (!late) throw;
    throw FailureError({.kind = Failure::Kind::kTimeout,
                        .type = "Scope",
                        .message = std::format("it did not finish within {} s",
                                               static_cast<double>(timeout.count()) / 1000)});
  }
}

// Steps that are undone, newest first, if the whole fails or is canceled.
class Saga {
 public:
  explicit Saga(WorkflowContext& context) : context_(context) {}

  // Add a compensation before its step: a step that timed out may still have happened.
  void Compensate(Task<> undo) { compensations_.push_back(std::move(undo)); }
  template <class R, class A>
  void Compensate(Activity<R(A)> activity, std::type_identity_t<A> input, ActivityOptions options) {
    Compensate(Undo(context_, activity, std::move(input), std::move(options)));
  }

  // If `body` throws a FailureError, waits for the steps that are still running, runs the compensations,
  // shielded, and throws it on. If some of them fail, the rest still run, and this throws an
  // ApplicationError of type "CompensationFailed" whose cause is the failure of `body`.
  template <class T>
  Task<T> Run(Task<T> body) {
    const Future<T> outcome = context_.Spawn(std::move(body));
    const std::expected<T, Failure> result = co_await Try(outcome);
    if (!result && internal::Strict()) co_await context_.CancelAndDrain(outcome);
    std::string failures;
    for (; !result && !compensations_.empty(); compensations_.pop_back()) {
      const auto undone = co_await Try(context_.Shield(std::move(compensations_.back())));
      if (!undone) failures += (failures.empty() ? "" : "; ") + undone.error().message;
    }
    if (failures.empty() || !internal::Strict()) co_return outcome.Get();
    throw ApplicationError({.type = "CompensationFailed",
                            .message = "some steps have not been undone: " + failures,
                            .non_retryable = true,
                            .cause = std::make_shared<const Failure>(result.error())});
  }

 private:
  template <class R, class A>
  static Task<> Undo(WorkflowContext& context, Activity<R(A)> activity, A input, ActivityOptions options) {
    co_await context.Execute(activity, input, options);
  }

  WorkflowContext& context_;
  std::vector<Task<>> compensations_;
};

}  // namespace swarmflow
