#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/failure.h"
#include "swarmflow/payload.h"

namespace swarmflow {

namespace internal {
class Connection;
}

struct ClientOptions {
  // HOST:PORT, or several with commas between. Empty means $SWARMFLOW_ADDRESS, or else 127.0.0.1:7433.
  std::string address;
  std::string namespace_name = "default";
  // How long a call keeps trying while no server answers.
  Duration patience = std::chrono::seconds(30);
};

// The server refused a call, or could not be reached. After kUnavailable the call may have taken effect.
class RpcError : public std::runtime_error {
 public:
  enum class Code : std::uint8_t {
    kInvalidArgument,
    kNotFound,
    kAlreadyExists,
    kFailedPrecondition,
    kUnavailable
  };

  RpcError(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] Code GetCode() const { return code_; }

 private:
  Code code_;
};

enum class RunStatus : std::uint8_t {
  kRunning,
  kCompleted,
  kFailed,
  kCanceled,
  kTerminated,
  kContinuedAsNew
};

// "running", "completed", "failed", "canceled", "terminated" or "continued_as_new".
std::string_view ToString(RunStatus status);

// A workflow ended without a result.
class WorkflowError : public FailureError {
 public:
  WorkflowError(RunStatus status, Failure failure) : FailureError(std::move(failure)), status_(status) {}

  [[nodiscard]] RunStatus Status() const { return status_; }

 private:
  RunStatus status_;
};

struct StartOptions {
  std::string id;
  std::string task_queue;
  // How long a worker may take over one workflow task. Zero means 10 s.
  Duration task_timeout{};
  std::map<std::string, Payload> memo;
};

// Names a started workflow, through all the runs that continue it. With an empty `first_run_id` it
// names the newest workflow that has the id.
template <class R>
struct WorkflowHandle {
  std::string id;
  std::string first_run_id;
};

struct RunSummary {
  std::string workflow_id;
  std::string run_id;
  std::string workflow_type;
  std::string task_queue;
  RunStatus status = RunStatus::kRunning;
  TimePoint start_time;
  std::optional<TimePoint> close_time;
};

struct PendingActivity {
  enum class State : std::uint8_t { kQueued, kRunning, kBackingOff };

  std::uint32_t number = 0;
  std::string type;
  State state = State::kQueued;
  std::uint32_t attempt = 0;
  std::optional<Failure> last_failure;
};

struct RunDescription : RunSummary {
  std::int64_t history_events = 0;
  std::int64_t history_bytes = 0;
  std::map<std::string, Payload> memo;
  std::optional<Payload> result;
  std::optional<Failure> failure;  // Also says why a run was canceled or terminated.
  std::uint32_t pending_activity_count = 0;
  std::vector<PendingActivity> pending_activities;  // The oldest 100.
  std::optional<TimePoint> next_timer;
  std::vector<std::string> obstacles;  // What keeps the run from moving, in sentences.
};

struct HistoryEvent {
  std::int64_t id = 0;
  TimePoint time;
  std::string type;  // The message's name in events.proto, such as "ActivityScheduled".
  // That message's fields. A payload is {"json": value}, {"protobuf": base64} or {"bytes": base64}.
  nlohmann::ordered_json attributes;
};

struct WorkerInfo {
  SessionId session = 0;
  std::string name;
  std::string task_queue;
  std::map<std::string, std::string> labels;
};

// Safe to share between threads, and cheap to copy. Calls block, and throw RpcError. A call that is
// repeated after a lost connection takes effect once.
class Client {
 public:
  // Does not connect yet. Throws std::invalid_argument for a malformed address.
  explicit Client(const ClientOptions& options = {});

  // kAlreadyExists while a workflow with that id is running.
  template <class R, class A>
  WorkflowHandle<R> Start(Workflow<R(A)> workflow, const std::type_identity_t<A>& input,
                          const StartOptions& options) const {
    return {options.id, StartRun(workflow.name, Encode(input), options)};
  }
  template <class R>
  WorkflowHandle<R> Start(Workflow<R()> workflow, const StartOptions& options) const {
    return {options.id, StartRun(workflow.name, {}, options)};
  }

  // Waits for the workflow to end. Throws WorkflowError unless it completed.
  template <class R>
  R Await(const WorkflowHandle<R>& handle) const {
    return Decode<R>(AwaitResult(handle.id, handle.first_run_id));
  }

  // Returns once the signal is durable. kNotFound if the workflow has closed.
  template <class T>
  void Send(const std::string& id, Signal<T> signal, const std::type_identity_t<T>& value) const {
    SendSignal(id, signal.name, Encode(value));
  }

  // The answer reflects every call that had returned before this one.
  template <class R, class A>
  R Ask(const std::string& id, Query<R(A)> query, const std::type_identity_t<A>& input) const {
    return Decode<R>(AskQuery(id, query.name, Encode(input)));
  }
  template <class R>
  R Ask(const std::string& id, Query<R()> query) const {
    return Decode<R>(AskQuery(id, query.name, {}));
  }

  // Cancel asks the workflow's code to stop. Terminate closes the run at once, and needs no worker.
  void Cancel(const std::string& id, const std::string& reason = "") const;
  void Terminate(const std::string& id, const std::string& reason = "") const;

  // An empty `run_id` means the newest run.
  [[nodiscard]] RunDescription Describe(const std::string& id, const std::string& run_id = "") const;
  [[nodiscard]] std::vector<HistoryEvent> History(const std::string& id,
                                                  const std::string& run_id = "") const;

  // The newest `limit` runs in the namespace, newest first.
  [[nodiscard]] std::vector<RunSummary> List(std::size_t limit) const;

  // The connected workers of a queue, or of all queues.
  [[nodiscard]] std::vector<WorkerInfo> Workers(const std::string& task_queue = "") const;

  // Does nothing if it exists.
  void CreateNamespace(const std::string& name) const;

  // Returns the server's version once it can take work.
  std::string CheckHealth() const;

 private:
  friend class Worker;

  [[nodiscard]] std::string StartRun(std::string_view type, Payload input, const StartOptions& options) const;
  [[nodiscard]] Payload AwaitResult(const std::string& id, const std::string& first_run_id) const;
  void SendSignal(const std::string& id, std::string_view name, Payload input) const;
  [[nodiscard]] Payload AskQuery(const std::string& id, std::string_view name, Payload input) const;

  std::shared_ptr<internal::Connection> connection_;
};

}  // namespace swarmflow
