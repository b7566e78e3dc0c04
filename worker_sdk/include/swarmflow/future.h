#pragma once

#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <variant>
#include <vector>

namespace swarmflow {
namespace internal {

class Scope;

// A suspended coroutine, with the cancellation scope that it goes on in.
struct Waiter {
  std::coroutine_handle<> handle;
  std::shared_ptr<Scope> scope;
};

// The one first-in, first-out queue from which a run's coroutines are resumed.
struct RunQueue {
  std::deque<Waiter> ready;
  std::shared_ptr<Scope> scope;  // The scope of the coroutine that is running.
  std::uint64_t settled_count = 0;
  bool read_only = false;  // A query, a validator or a side effect is running.
};

// The state that a Future shares with the code that settles it, by giving it a value or an error.
class Slot {
 public:
  explicit Slot(RunQueue* run_queue) : queue(run_queue) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  virtual ~Slot() = default;

  [[nodiscard]] bool Settled() const { return order != 0; }
  // Does nothing the second time.
  void Settle(std::exception_ptr failure = nullptr);
  void Cancel();
  void Observe() { observed = observed || queue == nullptr || !queue->read_only; }
  // Tells `dependent`, if it still exists, when this settles.
  void Notify(const std::shared_ptr<Slot>& dependent);
  virtual void OnInputSettled(const Slot& /*input*/) {}

  RunQueue* const queue;
  std::uint64_t order = 0;  // 1 for the run's first slot to settle, and so on.
  std::exception_ptr error;
  std::vector<Waiter> waiters;
  std::shared_ptr<Scope> scope;  // The scope that cancels this slot, kept alive as long as the slot.
  std::function<void()> on_cancel;
  std::shared_ptr<Scope> task_scope;  // For a spawned task, the scope that the task runs in.
  bool observed = false;              // The workflow has awaited, read, canceled or detached the future.

 private:
  std::vector<std::weak_ptr<Slot>> dependents_;
};

template <class T>
struct ValueSlot : Slot {
  using Slot::Slot;
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value;
};

using Slots = std::vector<std::shared_ptr<Slot>>;
std::shared_ptr<ValueSlot<void>> AllOf(Slots inputs);
std::shared_ptr<ValueSlot<std::size_t>> AnyOf(Slots inputs);

}  // namespace internal

// The outcome of something that a workflow has already started. Copies share it, it can be awaited any
// number of times, and dropping it stops nothing. It must not outlive its workflow's code.
//
// A run does not complete while an activity that nobody has awaited is still running. If such an activity or
// a spawned task fails, Describe shows it, and the run fails where it would have completed.
template <class T>
class Future {
 public:
  explicit Future(std::shared_ptr<internal::ValueSlot<T>> slot) : slot_(std::move(slot)) {}

  [[nodiscard]] bool Ready() const { return slot_->Settled(); }

  // The value of a future that is ready. Throws its error, if it has one.
  T Get() const {
    if (!Ready()) throw std::logic_error("Get was called on a future that is not ready; co_await it first");
    slot_->Observe();
    if (slot_->error) std::rethrow_exception(slot_->error);
    if constexpr (!std::is_void_v<T>) return slot_->value.value();
  }

  // Cancels an activity, child, timer or condition, the scope of a spawned task, or all the inputs of
  // WhenAll or WhenAny. Does nothing to a future that is ready.
  void Cancel() const {
    slot_->Observe();
    slot_->Cancel();
  }

  // Says that the outcome may be ignored: it will neither hold up the run's end nor fail it.
  const Future& Detach() const {
    slot_->Observe();
    return *this;
  }

  // For the SDK's use.
  [[nodiscard]] const std::shared_ptr<internal::ValueSlot<T>>& SharedSlot() const { return slot_; }

 private:
  std::shared_ptr<internal::ValueSlot<T>> slot_;
};

namespace internal {

template <class T>
Slots SlotsOf(const std::vector<Future<T>>& futures) {
  Slots slots;
  slots.reserve(futures.size());
  for (const Future<T>& future : futures) slots.push_back(future.SharedSlot());
  return slots;
}

}  // namespace internal

// Ready when all are, or with the first error. Then read each one's value with Get.
template <class... T>
[[nodiscard]] Future<void> WhenAll(const Future<T>&... futures) {
  return Future<void>(internal::AllOf({futures.SharedSlot()...}));
}
template <class T>
[[nodiscard]] Future<void> WhenAll(const std::vector<Future<T>>& futures) {
  return Future<void>(internal::AllOf(internal::SlotsOf(futures)));
}

// The index of the first to become ready, whether with a value or an error. The others go on.
template <class... T>
[[nodiscard]] Future<std::size_t> WhenAny(const Future<T>&... futures) {
  return Future<std::size_t>(internal::AnyOf({futures.SharedSlot()...}));
}
template <class T>
[[nodiscard]] Future<std::size_t> WhenAny(const std::vector<Future<T>>& futures) {
  return Future<std::size_t>(internal::AnyOf(internal::SlotsOf(futures)));
}

}  // namespace swarmflow
