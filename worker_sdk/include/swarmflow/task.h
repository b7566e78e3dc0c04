#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "swarmflow/future.h"
#include "swarmflow/payload.h"

namespace swarmflow {

template <class T = void>
class Task;

// The language fixes the names of a coroutine's hooks.
// NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static)
namespace internal {

template <class T>
struct FutureAwaiter {
  Future<T> future;

  [[nodiscard]] bool await_ready() const {
    future.SharedSlot()->Observe();
    return future.Ready();
  }
  void await_suspend(std::coroutine_handle<> waiter) const {
    Slot& slot = *future.SharedSlot();
    slot.waiters.push_back({waiter, slot.queue->scope});
  }
  T await_resume() const { return future.Get(); }
};

template <class T>
struct TaskAwaiter {
  Task<T> task;

  [[nodiscard]] bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> waiter) {
    task.Handle().promise().continuation = waiter;
    return task.Handle();
  }
  T await_resume() { return task.Handle().promise().Take(); }
};

struct PromiseBase {
  struct Return : std::suspend_always {
    std::coroutine_handle<> to;
    [[nodiscard]] std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*self*/) const noexcept {
      return to;
    }
  };

  std::suspend_always initial_suspend() noexcept { return {}; }
  Return final_suspend() noexcept { return {.to = continuation}; }
  void unhandled_exception() { error = std::current_exception(); }

  // Only a Future or a Task can be awaited. Anything else would resume a workflow at a time that history
  // does not record.
  template <class T>
  FutureAwaiter<T> await_transform(Future<T> future) {
    return {std::move(future)};
  }
  template <class T>
  TaskAwaiter<T> await_transform(Task<T> task) {
    return {std::move(task)};
  }

  std::coroutine_handle<> continuation = std::noop_coroutine();
  std::exception_ptr error;
};

template <class T>
struct Promise : PromiseBase {
  Task<T> get_return_object() { return Task<T>(std::coroutine_handle<Promise>::from_promise(*this)); }
  void return_value(T result) { value.emplace(std::move(result)); }
  T Take() {
    if (error) std::rethrow_exception(error);
    return std::move(value).value();
  }

  std::optional<T> value;
};

template <>
struct Promise<void> : PromiseBase {
  Task<void> get_return_object();
  void return_void() {}
  void Take() const {
    if (error) std::rethrow_exception(error);
  }
};

}  // namespace internal

// A workflow, or a part of one. It owns its frame, and starts when it is awaited or given to Spawn.
//
// Take parameters by value, apart from the WorkflowContext, and do not make a capturing lambda a
// coroutine: a reference or a capture can die while the coroutine is suspended.
template <class T>
class [[nodiscard]] Task {
 public:
  using promise_type = internal::Promise<T>;

  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // For the SDK's use.
  [[nodiscard]] std::coroutine_handle<promise_type> Handle() const { return handle_; }

 private:
  std::coroutine_handle<promise_type> handle_;
};

inline Task<void> internal::Promise<void>::get_return_object() {
  return Task<void>(std::coroutine_handle<Promise>::from_promise(*this));
}
// NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

namespace internal {

// Whether to apply the checks that release 0.1 lacked: refusing inexact values, and acting on work and
// failures that nobody awaits. False only while workflow code replays a task that ran without those checks,
// because a history must replay as it was recorded.
bool Strict();

template <class R>
Task<Payload> EncodeResult(Task<R> task) {
  if constexpr (std::is_void_v<R>) {
    co_await std::move(task);
    co_return Payload();
  } else {
    co_return EncodeReadable<R>(co_await std::move(task));
  }
}

}  // namespace internal

}  // namespace swarmflow
