#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/failure.h"
#include "swarmflow/future.h"
#include "swarmflow/payload.h"
#include "swarmflow/task.h"

namespace swarmflow {

// Zero means the default: 1 s at first, doubling up to 100 times that, without a limit on attempts.
struct RetryPolicy {
  Duration initial_interval{};
  double backoff_coefficient = 0;
  Duration maximum_interval{};
  std::uint32_t maximum_attempts = 0;
  std::vector<std::string> non_retryable_types;
};

// Zero means no timeout. Set start_to_close or schedule_to_close, unless `worker` is set.
struct ActivityOptions {
  Duration start_to_close{};     // For one attempt. It is retried.
  Duration schedule_to_close{};  // For all attempts together.
  Duration schedule_to_start{};  // For an attempt to wait for a worker. It is not retried.
  Duration heartbeat{};          // Between heartbeats. It is retried.
  RetryPolicy retry;
  // Empty means the workflow's own.
  std::string task_queue;
  // Runs the activity on this worker only, and fails it without retry when that worker is lost.
  SessionId worker = 0;
  // After a cancellation, wait for how the activity ends, instead of throwing CanceledError at once.
  bool wait_for_cancellation = false;
};

struct ContinueOptions {
  // Deletes the finished run's history, so that an endless workflow takes bounded space.
  bool discard_history = false;
};

struct WorkflowInfo {
  std::string workflow_id;
  std::string run_id;
  std::string task_queue;
};

namespace internal {
class Runtime;
}

// A workflow's only way to the world. Its code is run again from history after a crash, and must then
// make the same calls in the same order: no clocks, random numbers, threads or I/O but through this.
//
// When the run is canceled, all that it waits for is canceled and throws CanceledError. What it starts
// after that runs normally, so it can clean up. If the CanceledError leaves it, the run is canceled.
class WorkflowContext {
 public:
  explicit WorkflowContext(internal::Runtime& runtime) : runtime_(runtime) {}
  WorkflowContext(const WorkflowContext&) = delete;
  WorkflowContext& operator=(const WorkflowContext&) = delete;

  [[nodiscard]] const WorkflowInfo& Info() const;
  // When the newest event that the workflow has been shown was recorded.
  [[nodiscard]] TimePoint Now() const;
  // That event's number. Continue as new well before it reaches the limit of 200,000.
  [[nodiscard]] std::int64_t HistoryLength() const;

  // Schedules the activity now. Awaiting the result may throw ActivityError or CanceledError.
  template <class R, class A>
  Future<R> Execute(Activity<R(A)> activity, const std::type_identity_t<A>& input,
                    const ActivityOptions& options) {
    return Schedule<R>(activity.name, Encode(input), options);
  }
  template <class R>
  Future<R> Execute(Activity<R()> activity, const ActivityOptions& options) {
    return Schedule<R>(activity.name, {}, options);
  }

  // A durable timer, of at least 1 ms.
  [[nodiscard]] Future<void> Sleep(Duration duration);

  // Ready once `condition` holds. It is checked whenever the workflow has nothing else to run, for as
  // long as the future exists, and must have no effects.
  [[nodiscard]] Future<void> Until(std::function<bool()> condition);

  // Runs `task` beside the caller, from when the caller next waits.
  template <class T>
  Future<T> Spawn(Task<T> task) {
    auto slot = std::make_shared<internal::ValueSlot<T>>(Queue());
    Adopt(Fill(std::move(task), slot), slot);
    return Future<T>(std::move(slot));
  }

  // Signals wait, in order, until they are received. One that is not of type T is logged and dropped.
  template <class T>
  std::optional<T> TryReceive(Signal<T> signal) {
    std::optional<T> value;
    TakeSignal(signal.name, [&](const Payload& payload) { value = Decode<T>(payload); });
    return value;
  }
  template <class T>
  Task<T> Receive(Signal<T> signal) {
    while (true) {
      if (std::optional<T> value = TryReceive(signal)) co_return std::move(*value);
      co_await Signaled(signal);
    }
  }
  // Ready once such a signal waits. It takes none, so it can lose a WhenAny without losing the signal.
  template <class T>
  [[nodiscard]] Future<void> Signaled(Signal<T> signal) {
    return UntilSignal(signal.name);
  }

  // Answers a query with `answer(*state)` or `answer(*state, input)`. Queries are answered even after
  // the workflow's locals are gone, which is why the state is shared and `answer` cannot capture.
  template <class State, class Answer, class R, class... A>
  void OnQuery(Query<R(A...)> query, std::shared_ptr<State> state, Answer answer) {
    static_assert(std::is_empty_v<Answer> || std::is_scalar_v<Answer>, "a query handler must not capture");
    SetQueryHandler(query.name, [state = std::move(state), answer]([[maybe_unused]] const Payload& input) {
      return Encode<R>(std::invoke(answer, std::as_const(*state), Decode<A>(input)...));
    });
  }

  // Records a value that clients can read with Describe, with no worker alive.
  template <class T>
  void SetMemo(std::string_view key, const T& value) {
    SetMemoPayload(key, Encode(value));
  }

  // Ends this run and starts another with an empty history. It keeps the memo and the signals that
  // were not received; pending activities and timers are dropped. Awaiting the result never returns.
  template <class R, class A>
  [[nodiscard]] Future<void> ContinueAsNew(Workflow<R(A)> self, const std::type_identity_t<A>& input,
                                           const ContinueOptions& options = {}) {
    return Continue(self.name, Encode(input), options);
  }

 private:
  using Decoder = std::function<void(const Payload&)>;

  template <class R>
  Future<R> Schedule(std::string_view type, Payload input, const ActivityOptions& options) {
    auto slot = std::make_shared<internal::ValueSlot<R>>(Queue());
    ScheduleActivity(type, std::move(input), options, slot,
                     [&target = *slot]([[maybe_unused]] const Payload& result) {
                       if constexpr (!std::is_void_v<R>) target.value = Decode<R>(result);
                     });
    return Future<R>(std::move(slot));
  }

  template <class T>
  static Task<> Fill(Task<T> task, std::shared_ptr<internal::ValueSlot<T>> slot) {
    if constexpr (std::is_void_v<T>) {
      co_await std::move(task);
    } else {
      slot->value = co_await std::move(task);
    }
  }

  internal::RunQueue* Queue();
  void ScheduleActivity(std::string_view type, Payload input, const ActivityOptions& options,
                        std::shared_ptr<internal::Slot> slot, Decoder decode);
  void Adopt(Task<> task, std::shared_ptr<internal::Slot> slot);
  void TakeSignal(std::string_view name, const Decoder& decode);
  Future<void> UntilSignal(std::string_view name);
  void SetQueryHandler(std::string_view name, std::function<Payload(const Payload&)> handler);
  void SetMemoPayload(std::string_view key, Payload value);
  Future<void> Continue(std::string_view type, Payload input, const ContinueOptions& options);

  internal::Runtime& runtime_;
};

}  // namespace swarmflow
