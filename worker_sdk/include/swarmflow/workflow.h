#pragma once

#include <format>
#include <functional>
#include <optional>
#include <source_location>
#include <string>

#include "swarmflow/definitions.h"
#include "swarmflow/failure.h"
#include "swarmflow/future.h"
#include "swarmflow/options.h"
#include "swarmflow/payload.h"
#include "swarmflow/task.h"

namespace swarmflow {

struct WorkflowInfo {
  std::string workflow_id;
  std::string run_id;
  std::string workflow_type;
  std::string task_queue;
  std::string parent_id;  // Empty unless the workflow is a child.
  std::uint32_t attempt = 1;
  std::optional<Failure> last_failure;  // The previous attempt's failure.
  // For a workflow that a schedule started, the time that it fired for, however late it ran.
  std::optional<TimePoint> scheduled_time;
  Priority priority;
  Headers headers;  // Its activities and children get them too.
};

template <class R>
struct Child {
  std::string id;
  // If the id is taken, `started` and `result` both throw an ApplicationError of type "AlreadyExists".
  Future<void> started;
  // May also throw ChildError or CanceledError. Cancel it to cancel the child.
  Future<R> result;
};

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarning, kError };

namespace internal {

class Runtime;

struct UpdateHandler {
  std::function<void(const Payload&)> validate;
  std::function<Task<Payload>(const Payload&)> run;
};

// Handlers may run when the workflow's locals are gone, so they share its state and capture nothing.
template <class Function>
concept Captureless = std::is_empty_v<Function> || std::is_scalar_v<Function>;

}  // namespace internal

// A workflow's only access to the outside world. Workflow code is run again from history after a crash,
// and must then make the same calls in the same order: no clocks, random numbers, threads or I/O except
// through this context.
//
// Code runs in a cancellation scope: the run's own, or that of a spawned task. Once a scope is canceled,
// every activity, child, timer and wait that was or will be started in it is canceled. If the
// CanceledError leaves a workflow that was asked to stop, the run ends as canceled.
class WorkflowContext {
 public:
  explicit WorkflowContext(internal::Runtime& runtime) : runtime_(runtime) {}
  WorkflowContext(const WorkflowContext&) = delete;
  WorkflowContext& operator=(const WorkflowContext&) = delete;

  [[nodiscard]] const WorkflowInfo& Info() const;

  // Activities and other workflows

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

  // The child is started even if this run closes at once.
  template <class R, class A>
  Child<R> StartChild(Workflow<R(A)> workflow, const std::type_identity_t<A>& input,
                      const StartOptions& start = {}, const ChildOptions& options = {}) {
    return MakeChild<R>({workflow, input, start}, options);
  }
  template <class R>
  Child<R> StartChild(Workflow<R()> workflow, const StartOptions& start = {},
                      const ChildOptions& options = {}) {
    return MakeChild<R>({workflow, start}, options);
  }

  // Send and Cancel address any workflow in the namespace. Each message arrives once, in order with this
  // workflow's other messages to that id, even if this run closes. The future throws an ApplicationError of
  // type "NotFound" if there is no such workflow, or if a signal finds it closed.
  template <class T>
  Future<void> Send(const std::string& workflow_id, Signal<T> signal, const std::type_identity_t<T>& value) {
    return SendSignal(workflow_id, signal.name, Encode(value));
  }
  Future<void> Cancel(const std::string& workflow_id);

  // Waiting

  // A durable timer, of at least 1 ms.
  [[nodiscard]] Future<void> Sleep(Duration duration);

  // Ready once `condition` holds. It is checked whenever the workflow has nothing else to run, for as
  // long as the future exists, and must have no effects. `swarmctl workflow describe` shows `where`.
  [[nodiscard]] Future<void> Until(std::function<bool()> condition,
                                   std::source_location where = std::source_location::current());
  // False if the timeout comes first.
  Task<bool> Until(std::function<bool()> condition, Duration timeout,
                   std::source_location where = std::source_location::current());

  // Scopes

  // Runs `task` beside the caller, from when the caller next waits, in a scope within the caller's.
  // Cancel the future to cancel that scope alone.
  template <class T>
  Future<T> Spawn(Task<T> task) {
    return Fork(std::move(task), /*shielded=*/false);
  }
  // Like Spawn, but in a scope that no outer cancellation reaches. Use it to clean up.
  template <class T>
  Future<T> Shield(Task<T> task) {
    return Fork(std::move(task), /*shielded=*/true);
  }
  // Cancels what is left in a spawned task's scope. The result is ready, whatever the caller's scope, once
  // the activities and children that were started there have really ended, apart from those with kAbandon.
  template <class T>
  [[nodiscard]] Future<void> CancelAndDrain(const Future<T>& spawned) {
    return DrainScope(spawned.SharedSlot()->task_scope);
  }
  // Whether the caller's scope has been canceled.
  [[nodiscard]] bool Canceled() const;

  // Signals, queries and updates

  // Signals wait, in order, until they are received. A signal that is not of type T is dropped, and
  // Describe shows it.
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
  // Nothing if the timeout comes first.
  template <class T>
  Task<std::optional<T>> Receive(Signal<T> signal, Duration timeout) {
    std::optional<T> value = TryReceive(signal);
    if (value) co_return value;
    const Future<void> timer = Sleep(timeout);
    while (!(value = TryReceive(signal)) && !timer.Ready()) co_await WhenAny(Signaled(signal), timer);
    if (!value) timer.Get();  // Throws if it was canceled.
    timer.Cancel();
    co_return value;
  }
  // Ready once such a signal is waiting. The signal is not consumed, so it survives if this future
  // loses a WhenAny.
  template <class T>
  [[nodiscard]] Future<void> Signaled(Signal<T> signal) {
    return UntilSignal(signal.name);
  }

  // Answers a query with `answer(*state)` or `answer(*state, input)`, even after the run has closed.
  template <class State, internal::Captureless Answer, class R, class... A>
  void OnQuery(Query<R(A...)> query, std::shared_ptr<State> state, Answer answer) {
    SetQueryHandler(query.name, [state = std::move(state), answer]([[maybe_unused]] const Payload& input) {
      return Encode<R>(std::invoke(answer, std::as_const(*state), Decode<A>(input)...));
    });
  }

  // Serves an update with the coroutine `handler(context, state, input)`, beside the rest of the workflow.
  // A FailureError from it goes to the caller, and the run goes on. First, `validator(*state, input)` may
  // reject the update by throwing anything, which leaves no trace in history. An update that comes before
  // this call is rejected.
  template <class State, internal::Captureless Handler, internal::Captureless Validator = std::nullptr_t,
            class R, class... A>
  void OnUpdate(Update<R(A...)> update, const std::shared_ptr<State>& state, Handler handler,
                Validator validator = nullptr) {
    SetUpdateHandler(update.name,
                     {.validate =
                          [state, validator]([[maybe_unused]] const Payload& input) {
                            if constexpr (std::is_null_pointer_v<Validator>) {
                              std::ignore = std::tuple(validator, Decode<A>(input)...);
                            } else {
                              std::invoke(validator, std::as_const(*state), Decode<A>(input)...);
                            }
                          },
                      .run =
                          [this, state, handler]([[maybe_unused]] const Payload& input) {
                            return internal::EncodeResult<R>(handler(*this, state, Decode<A>(input)...));
                          }});
  }
  // Ready once no update's handler is running. Await it before ending or continuing as new.
  [[nodiscard]] Future<void> HandlersFinished();

  // Values that are the same in every replay

  // When the newest event that the workflow has been shown was recorded.
  [[nodiscard]] TimePoint Now() const;
  // Random numbers, uniform in [0, bound) and in [0, 1). They derive from the run's id, so they
  // are not secret.
  std::uint64_t RandomBelow(std::uint64_t bound);
  double RandomFraction();
  // A UUID.
  std::string NewId();

  // Calls `function` and records its value, which a replay gets instead. It must be quick, must not throw
  // and must not change the workflow's state. It may run again if its task is lost.
  template <class Function, class T = std::invoke_result_t<Function>>
  T SideEffect(Function function) {
    return Decode<T>(RecordSideEffect([&] { return Encode<T>(function()); }));
  }

  // For changing the code of running workflows: false in a run that passed this point before the check
  // was added, and otherwise true. Once no such run is left, put DeprecatePatch in its place; once no run
  // that made the check is left, remove that.
  bool Patched(const std::string& id);
  void DeprecatePatch(const std::string& id);

  // Logging and visibility

  // Writes to the worker's log, except while replaying.
  template <class... Args>
  void Log(LogLevel level, std::format_string<Args...> format, Args&&... args) const {
    if (!Replaying()) WriteLog(level, std::format(format, std::forward<Args>(args)...));
  }
  // For logs and metrics of your own. Nothing that the workflow does may depend on it.
  [[nodiscard]] bool Replaying() const;

  // Records a value that clients can read with Describe, with no worker alive.
  template <class T>
  void SetMemo(std::string_view key, const T& value) {
    SetMemoPayload(key, Encode(value));
  }
  // Records a value that clients can list runs by. An empty value removes the attribute.
  void SetAttribute(std::string_view key, std::string_view value);
  // Like SetAttribute, for a value that lists can compare. It replaces any attribute of that key.
  void SetTypedAttribute(std::string_view key, const TypedValue& value);

  // Makes the server refuse to reset this run and those that continue it, with this reason. Use it in a
  // workflow whose history records external effects that a reset would not undo.
  void ForbidReset(const std::string& reason);

  // Long-running workflows

  // The history's size when the current workflow task began.
  [[nodiscard]] std::int64_t HistoryLength() const;
  [[nodiscard]] std::int64_t HistoryBytes() const;
  // True once the history has grown by 10,000 events or 16 MiB since the first task, which is when replays
  // begin to be slow.
  [[nodiscard]] bool ShouldContinueAsNew() const;

  // Ends this run and starts another with an empty history. It keeps the memo, the attributes and the
  // signals that were not received; activities and timers are dropped, but it waits for an activity whose
  // future was thrown away. The result is never ready, and has a type only so that you can write `co_return
  // co_await`.
  template <class R, class A>
  [[nodiscard]] Future<R> ContinueAsNew(Workflow<R(A)> workflow, const std::type_identity_t<A>& input,
                                        const ContinueOptions& options = {}) {
    Continue(workflow.name, Encode(input), options);
    return Future<R>(std::make_shared<internal::ValueSlot<R>>(Queue()));
  }
  template <class R>
  [[nodiscard]] Future<R> ContinueAsNew(Workflow<R()> workflow, const ContinueOptions& options = {}) {
    Continue(workflow.name, {}, options);
    return Future<R>(std::make_shared<internal::ValueSlot<R>>(Queue()));
  }

 private:
  friend class Semaphore;
  using Decoder = std::function<void(const Payload&)>;

  template <class R>
  static Decoder DecoderInto(internal::ValueSlot<R>& slot) {
    return [&slot]([[maybe_unused]] const Payload& result) {
      if constexpr (std::is_void_v<R>) {
        slot.value.emplace();
      } else {
        slot.value = Decode<R>(result);
      }
    };
  }

  template <class R>
  Future<R> Schedule(std::string_view type, Payload input, const ActivityOptions& options) {
    auto slot = std::make_shared<internal::ValueSlot<R>>(Queue());
    ScheduleActivity(type, std::move(input), options, slot, DecoderInto(*slot));
    return Future<R>(std::move(slot));
  }

  template <class R>
  Child<R> MakeChild(StartSpec spec, const ChildOptions& options) {
    auto started = std::make_shared<internal::ValueSlot<void>>(Queue());
    auto result = std::make_shared<internal::ValueSlot<R>>(Queue());
    std::string id = RequestChild(std::move(spec), options, started, result, DecoderInto(*result));
    return {std::move(id), Future<void>(std::move(started)), Future<R>(std::move(result))};
  }

  template <class T>
  Future<T> Fork(Task<T> task, bool shielded) {
    auto slot = std::make_shared<internal::ValueSlot<T>>(Queue());
    Adopt(Fill(std::move(task), slot), slot, shielded);
    return Future<T>(std::move(slot));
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
  // A wait that its caller settles, or its scope cancels. `what` is for kWaits.
  Future<void> NewWait(std::string_view what);
  void ScheduleActivity(std::string_view type, Payload input, const ActivityOptions& options,
                        std::shared_ptr<internal::Slot> slot, Decoder decode);
  std::string RequestChild(StartSpec spec, const ChildOptions& options,
                           std::shared_ptr<internal::Slot> started, std::shared_ptr<internal::Slot> result,
                           Decoder decode);
  Future<void> SendSignal(const std::string& workflow_id, std::string_view name, Payload input);
  void Adopt(Task<> task, std::shared_ptr<internal::Slot> slot, bool shielded);
  Future<void> DrainScope(const std::shared_ptr<internal::Scope>& scope);
  Future<void> WaitFor(std::string_view what, std::function<bool()> condition);
  void TakeSignal(std::string_view name, const Decoder& decode);
  Future<void> UntilSignal(std::string_view name);
  void SetQueryHandler(std::string_view name, std::function<Payload(const Payload&)> handler);
  void SetUpdateHandler(std::string_view name, internal::UpdateHandler handler);
  Payload RecordSideEffect(const std::function<Payload()>& function);
  void WriteLog(LogLevel level, const std::string& message) const;
  void SetMemoPayload(std::string_view key, Payload value);
  void Continue(std::string_view type, Payload input, const ContinueOptions& options);

  internal::Runtime& runtime_;
};

}  // namespace swarmflow
