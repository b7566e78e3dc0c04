#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/descriptions.h"
#include "swarmflow/failure.h"
#include "swarmflow/interceptor.h"
#include "swarmflow/options.h"
#include "swarmflow/payload.h"

namespace swarmflow {

namespace internal {
class Connection;
}

// Which accounts' servers are trusted on loopback without TLS, where any account of the machine can take a
// free port. kOwn means this process's account and root. By default a Worker uses kOwn, and a Client kAny.
enum class TrustedAccounts : std::uint8_t { kDefault, kOwn, kAny };

struct ClientOptions {
  // HOST:PORT, or several with commas between. Empty means $SWARMFLOW_ADDRESS, or else 127.0.0.1:7433.
  std::string address{};
  std::string namespace_name = "default";
  // How long a call keeps trying while no server answers.
  Duration patience = std::chrono::seconds(30);
  // Paths of credential files. If `address` is empty, so that the environment names the servers, the
  // environment also fills in the paths that are empty: SWARMFLOW_TLS_CA, SWARMFLOW_TLS_CERT,
  // SWARMFLOW_TLS_KEY and SWARMFLOW_TOKEN_FILE. An authority or a certificate turns TLS on.
  std::string tls_ca{};
  std::string tls_cert{};
  std::string tls_key{};
  std::string token_file{};
  TrustedAccounts trusted_accounts = TrustedAccounts::kDefault;
  // These two also apply to the workers that are built from the client.
  std::shared_ptr<const PayloadCodec> codec{};
  Interceptors interceptors{};
};

// The server refused a call, or could not be reached. After kUnavailable or kTimedOut, the call may
// have taken effect.
class RpcError : public std::runtime_error {
 public:
  enum class Code : std::uint8_t {
    kInvalidArgument,
    kNotFound,
    kAlreadyExists,
    kFailedPrecondition,
    kUnavailable,
    kTimedOut,
    kPermissionDenied  // The token is missing or unknown, or lacks the right.
  };

  RpcError(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] Code GetCode() const { return code_; }

 private:
  Code code_;
};

// Names a started workflow, through all the runs that continue it. With an empty `first_run_id` it
// names the newest workflow that has the id.
template <class R>
struct WorkflowHandle {
  std::string id{};
  std::string first_run_id{};
  bool started = false;  // False if the workflow was already running.
};

struct UpdateOptions {
  // Calls with the same id take effect once, and all get the same outcome, for 24 hours after that outcome.
  // Empty means a new id.
  std::string id{};
  // Zero waits for as long as it takes. After kTimedOut, call again with the same id to wait on.
  Duration timeout{};
};

// Every workflow answers this with the signals and conditions that its code waits for.
inline constexpr Query<std::vector<std::string>()> kWaits{"swarmflow.waits"};

// Safe to share between threads, and cheap to copy. Calls block, and throw RpcError. A call that is
// repeated after a lost connection takes effect once.
class Client {
 public:
  // Does not connect yet. Throws std::invalid_argument for a malformed address or unusable credentials.
  explicit Client(const ClientOptions& options = {});

  // Workflows

  // kAlreadyExists if the id policies forbid it.
  template <class R, class A>
  WorkflowHandle<R> Start(Workflow<R(A)> workflow, const std::type_identity_t<A>& input,
                          const StartOptions& options) const {
    return Typed<R>(StartRun({workflow, input, options}));
  }
  template <class R>
  WorkflowHandle<R> Start(Workflow<R()> workflow, const StartOptions& options) const {
    return Typed<R>(StartRun({workflow, options}));
  }

  // Waits for the workflow to end. Throws WorkflowError unless it completed. After a `timeout` that is not
  // zero it throws kTimedOut, and the workflow goes on.
  template <class R>
  R Await(const WorkflowHandle<R>& handle, Duration timeout = {}) const {
    return Decode<R>(AwaitResult(handle.id, handle.first_run_id, timeout));
  }

  // Returns once the signal is durable. kNotFound if the workflow has closed.
  template <class T>
  void Send(const std::string& id, Signal<T> signal, const std::type_identity_t<T>& value) const {
    SendSignal(id, nullptr, signal.name, Encode(value));
  }
  // Starts the workflow first, in the same commit, unless it is running.
  template <class T>
  WorkflowHandle<Payload> SendWithStart(const StartSpec& start, Signal<T> signal,
                                        const std::type_identity_t<T>& value) const {
    return SendSignal(start.options.id, &start, signal.name, Encode(value));
  }

  // Waits for the update's result. Throws UpdateError; kNotFound if the workflow has closed.
  template <class R, class A>
  R Call(const std::string& id, Update<R(A)> update, const std::type_identity_t<A>& input,
         const UpdateOptions& options = {}) const {
    return Decode<R>(CallUpdate(id, nullptr, update.name, Encode(input), options));
  }
  template <class R>
  R Call(const std::string& id, Update<R()> update, const UpdateOptions& options = {}) const {
    return Decode<R>(CallUpdate(id, nullptr, update.name, {}, options));
  }
  // Starts the workflow first unless it is running, and again if it closes before it takes the update.
  template <class R, class A>
  R CallWithStart(const StartSpec& start, Update<R(A)> update, const std::type_identity_t<A>& input,
                  const UpdateOptions& options = {}) const {
    return Decode<R>(CallUpdate(start.options.id, &start, update.name, Encode(input), options));
  }
  template <class R>
  R CallWithStart(const StartSpec& start, Update<R()> update, const UpdateOptions& options = {}) const {
    return Decode<R>(CallUpdate(start.options.id, &start, update.name, {}, options));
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

  // Terminates the workflow if it is open, and deletes all its runs.
  void Delete(const std::string& id) const;

  // Pins a running workflow to another build, whose code must replay its history.
  void Move(const std::string& id, const std::string& build_id) const;

  // Has the server act once on each workflow whose newest run matches, and returns the operation's id as soon
  // as it is durable. It leaves out workflows that start later.
  std::string StartBulk(const RunFilter& filter, const BulkAction& action) const;
  // An operation is kept for seven days after its end. The list has the newest 100.
  [[nodiscard]] BulkInfo DescribeBulk(const std::string& operation_id) const;
  [[nodiscard]] std::vector<BulkInfo> BulkOperations() const;

  // Here and below, an empty `run_id` means the newest run.
  // Starts a run that does again the task of `event_id`, a WorkflowTaskCompleted, and all after it, with
  // the signals that this run got since. Terminates the run that is open. Returns the new run's id.
  std::string Reset(const std::string& id, std::int64_t event_id, const std::string& reason = "",
                    const std::string& run_id = "") const;

  [[nodiscard]] RunDescription Describe(const std::string& id, const std::string& run_id = "") const;
  [[nodiscard]] std::vector<HistoryEvent> History(const std::string& id, const std::string& run_id = "",
                                                  std::int64_t after_event_id = 0) const;
  // A page has at most 1,000 runs. List and Count see every call that had returned before them.
  [[nodiscard]] RunPage List(const RunFilter& filter = {}, std::uint32_t page_size = 100,
                             const std::string& page_token = "") const;
  [[nodiscard]] std::int64_t Count(const RunFilter& filter = {}) const;

  // Complete, Fail and Heartbeat act on the attempt that an ActivityContext::Token names. They throw
  // kNotFound if that attempt has timed out or otherwise ended.

  template <class R, class... A>
    requires(!std::is_void_v<R>)
  void Complete(Activity<R(A...)> /*activity*/, const std::string& token,
                const std::type_identity_t<R>& result) const {
    CompleteAttempt(token, Encode(result));
  }
  template <class... A>
  void Complete(Activity<void(A...)> /*activity*/, const std::string& token) const {
    CompleteAttempt(token, {});
  }
  // The retry policy applies. A failure of kind kCanceled confirms a cancellation.
  void Fail(const std::string& token, const Failure& failure) const;
  // Says whether the activity has been asked to stop.
  bool Heartbeat(const std::string& token, std::optional<Payload> details = std::nullopt) const;

  // An operator's calls on a pending activity, by the number that Describe shows. kNotFound if it is not
  // pending.

  // Cuts its backoff short, or gives up its running attempt for another. Number 0 is the workflow task.
  void RetryActivity(const std::string& id, std::uint32_t number) const;
  // These two end it whatever its retry policy, and ask a running attempt to stop.
  void FailActivity(const std::string& id, std::uint32_t number, const std::string& reason = "") const;
  void CompleteActivity(const std::string& id, std::uint32_t number, Payload result) const;
  // A paused activity starts no further attempt. Its schedule_to_close timeout goes on.
  void PauseActivity(const std::string& id, std::uint32_t number) const;
  void ResumeActivity(const std::string& id, std::uint32_t number) const;

  // Schedules

  void CreateSchedule(const std::string& id, const ScheduleSpec& spec) const;
  void UpdateSchedule(const std::string& id, const ScheduleSpec& spec) const;
  // The times that pass during a pause are skipped.
  void PauseSchedule(const std::string& id, const std::string& note = "") const;
  void ResumeSchedule(const std::string& id) const;
  // Fires the schedule now, paused or not.
  void TriggerSchedule(const std::string& id) const;
  // Fires it for each of its past times from `from` to `to`, both included: all at once with kAllow, and
  // otherwise one after another.
  void BackfillSchedule(const std::string& id, TimePoint from, TimePoint to) const;
  // Leaves the workflows that the schedule has started.
  void DeleteSchedule(const std::string& id) const;
  [[nodiscard]] ScheduleInfo DescribeSchedule(const std::string& id) const;
  [[nodiscard]] std::vector<ScheduleInfo> Schedules() const;

  // The cluster

  // The connected workers of a queue, or of all queues.
  [[nodiscard]] std::vector<WorkerInfo> Workers(const std::string& task_queue = "") const;
  // Asks a worker to stop, as SIGTERM would, and does not wait. kNotFound if the worker has gone.
  void DrainWorker(const WorkerInfo& worker) const;
  [[nodiscard]] TaskQueueInfo DescribeTaskQueue(const std::string& task_queue) const;
  // The queues that have workers, waiting tasks, settings or pinned runs.
  [[nodiscard]] std::vector<TaskQueueInfo> TaskQueues() const;
  void SetBuildRouting(const std::string& task_queue, const BuildRouting& routing) const;
  void SetQueueLimits(const std::string& task_queue, const QueueLimits& limits) const;

  // Does nothing if the namespace exists with that retention; kAlreadyExists if it has another retention.
  void CreateNamespace(const NamespaceInfo& settings) const;
  void UpdateNamespace(const NamespaceInfo& settings) const;
  [[nodiscard]] std::vector<NamespaceInfo> Namespaces() const;

  [[nodiscard]] ClusterInfo DescribeCluster() const;

  // Returns the server's version once the cluster can take work or, with `this_server`, once the server that
  // answers is a member of it.
  std::string CheckHealth(bool this_server = false) const;

 private:
  friend class Worker;
  friend class TestEnvironment;

  Client(std::in_place_t /*tag*/, std::shared_ptr<internal::Connection> connection)
      : connection_(std::move(connection)) {}

  template <class R>
  static WorkflowHandle<R> Typed(WorkflowHandle<Payload> handle) {
    return {std::move(handle.id), std::move(handle.first_run_id), handle.started};
  }

  [[nodiscard]] WorkflowHandle<Payload> StartRun(const StartSpec& start) const;
  [[nodiscard]] Payload AwaitResult(const std::string& id, const std::string& first_run_id,
                                    Duration timeout) const;
  WorkflowHandle<Payload> SendSignal(const std::string& id, const StartSpec* start, std::string_view name,
                                     Payload input) const;
  [[nodiscard]] Payload CallUpdate(const std::string& id, const StartSpec* start, std::string_view name,
                                   Payload input, const UpdateOptions& options) const;
  [[nodiscard]] Payload AskQuery(const std::string& id, std::string_view name, Payload input) const;
  void CompleteAttempt(const std::string& token, Payload result) const;

  std::shared_ptr<internal::Connection> connection_;
};

}  // namespace swarmflow
