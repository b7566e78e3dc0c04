// How activities and workflows are run. A duration of zero is no timeout, unless it says otherwise.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/payload.h"

namespace swarmflow {

// Zero means the default: 1 s at first, doubling up to 100 times that, without a limit on attempts.
struct RetryPolicy {
  Duration initial_interval{};
  double backoff_coefficient = 0;
  Duration maximum_interval{};
  std::uint32_t maximum_attempts = 0;
  std::vector<std::string> non_retryable_types{};
};

// An attribute that lists can compare: a finite number, or a time.
using TypedValue = std::variant<std::int64_t, double, TimePoint>;

// Decides which of a queue's waiting tasks goes next. An activity or a child inherits what it leaves unset.
struct Priority {
  // From 1, which goes first, to 5. Zero means 3.
  std::uint32_t level = 0;
  // Within a level the keys take turns, however many tasks each has.
  std::string fairness_key{};
};

// What canceling an activity or a child does.
enum class OnCancel : std::uint8_t {
  kTry,      // Asks it to stop, and throws CanceledError at once.
  kWait,     // Asks it to stop, and waits for how it ends. It may still succeed.
  kAbandon,  // Lets it run on, and throws CanceledError at once.
};

// Set start_to_close or schedule_to_close, unless `worker` is set.
struct ActivityOptions {
  Duration start_to_close{};     // Limits one attempt. This timeout is retried.
  Duration schedule_to_close{};  // Limits all attempts together.
  Duration schedule_to_start{};  // Limits an attempt's wait for a worker. This timeout is not retried.
  Duration heartbeat{};          // Limits the time between heartbeats. This timeout is retried.
  RetryPolicy retry{};
  // Empty means the workflow's own task queue.
  std::string task_queue{};
  // Runs the activity on this worker only, and fails it without retry when that worker is lost. The worker
  // must be one of `task_queue`.
  SessionId worker = 0;
  OnCancel on_cancel = OnCancel::kTry;
  Priority priority{};
  // Lets the workflow's own worker make the first attempt, before the activity is recorded, which saves one
  // commit of two. The workflow waits for that attempt, which times out after half the task timeout at most,
  // and is made again if the task is lost. Where that is not possible, or only one attempt is allowed, the
  // activity goes to the queue as usual.
  bool local = false;
};

// Whether a workflow may start if the last one with its id has closed.
enum class IdReuse : std::uint8_t { kAllow, kAllowUnlessCompleted, kReject };

// What happens if a workflow with its id is running. The default is kUseExisting for a start that comes
// with a signal or an update, and otherwise kFail.
enum class IdConflict : std::uint8_t { kDefault, kFail, kUseExisting, kTerminateExisting };

struct StartOptions {
  // A client must set `id` and `task_queue`. By default a child gets a new id, and its parent's queue.
  std::string id{};
  std::string task_queue{};
  IdReuse id_reuse = IdReuse::kAllow;
  IdConflict id_conflict = IdConflict::kDefault;
  Duration delay{};              // The wait before the code first runs. A cancellation cuts it short.
  Duration run_timeout{};        // Limits one run. This timeout is retried.
  Duration execution_timeout{};  // Limits all runs together, through retries and continuing as new.
  Duration task_timeout{};       // Limits a worker's time for one workflow task. Zero means 10 s.
  // Without a retry policy, a workflow that fails or times out is not tried again.
  std::optional<RetryPolicy> retry{};
  // For Describe to show.
  std::map<std::string, Payload> memo{};
  // For List to filter by.
  std::map<std::string, std::string> attributes{};
  std::map<std::string, TypedValue> typed_attributes{};
  Priority priority{};
};

// What happens to a child when its parent's run closes, or continues as new.
enum class ParentClose : std::uint8_t { kTerminate, kRequestCancel, kAbandon };

struct ChildOptions {
  ParentClose parent_close = ParentClose::kTerminate;
  OnCancel on_cancel = OnCancel::kWait;
};

struct ContinueOptions {
  // Deletes the finished run's history, so that an endless workflow takes bounded space.
  bool discard_history = false;
  // Empty means this run's task queue.
  std::string task_queue{};
};

// A workflow to start, with its input.
struct StartSpec {
  template <class R, class A>
  StartSpec(Workflow<R(A)> workflow, const std::type_identity_t<A>& argument, StartOptions how)
      : type(workflow.name), input(Encode(argument)), options(std::move(how)) {}
  template <class R>
  StartSpec(Workflow<R()> workflow, StartOptions how) : type(workflow.name), options(std::move(how)) {}

  std::string type{};
  Payload input{};
  StartOptions options{};
};

}  // namespace swarmflow
