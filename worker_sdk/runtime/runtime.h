#pragma once

#include <list>
#include <map>
#include <span>
#include <unordered_map>

#include "common/contracts/protocol.h"
#include "swarmflow/interceptor.h"
#include "swarmflow/registry.h"
#include "worker_sdk/runtime/scope.h"

namespace swarmflow::internal {

enum class OperationKind : std::uint8_t { kActivity, kTimer, kChild, kMessage };

// Runs one workflow's coroutines: events go in, commands come out. Only side effects, patches and the log
// can tell a live task from a replayed one, which is what makes replay exact. It does no I/O, and belongs
// to one thread at a time. After it has thrown, it is of no further use.
class Runtime {
 public:
  struct TaskView {
    std::span<const pb::Event> events;  // The events that are new to the workflow.
    std::int64_t history_length = 0;
    std::int64_t history_bytes = 0;
    // In a replay, the commands that history has for the task.
    const std::vector<pb::Event>* recorded = nullptr;
  };

  Runtime(const WorkflowFunctions& functions, Interceptors interceptors)
      : functions_(functions), interceptors_(std::move(interceptors)) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  // Destroys the frames. What their destructors ask for is dropped.
  ~Runtime();

  // A task is one BeginTask, any number of updates, and one EndTask. BeginTask and Accept run the workflow
  // until it can only wait, and throw what its code threw, unless that ends the run.
  void BeginTask(const TaskView& task);
  // Why the update is rejected, if it is.
  std::optional<pb::Failure> Validate(const pb::Update& update);
  void Accept(const pb::Update& update);
  std::vector<pb::Event> EndTask();

  pb::QueryAnswer Answer(const pb::Query& query);

  [[nodiscard]] bool Closed() const { return closed_; }
  [[nodiscard]] const WorkflowInfo& Info() const { return info_; }
  [[nodiscard]] const Interceptors& GetInterceptors() const { return interceptors_; }
  // Counts a call of an activity, and returns how many the run has made with that type and input.
  std::uint32_t CountCall(const pb::ActivityScheduled& request);

 private:
  friend class swarmflow::WorkflowContext;
  friend bool Strict();

  // Makes this the runtime that Strict asks, on this thread, while it lives.
  class Entry {
   public:
    explicit Entry(Runtime* runtime);
    ~Entry();

   private:
    Runtime* outer_;
  };

  // An activity, timer, child or message that a later history event will settle.
  struct Operation {
    OperationKind kind;
    std::shared_ptr<Slot> slot;
    std::string name;  // An activity's type, or a child's id.
    std::function<void(const Payload&)> decode;
    OnCancel on_cancel = OnCancel::kTry;
    std::shared_ptr<Slot> started;  // For a child, settles when the child has started.
    bool cancel_requested = false;

    void Succeed(const pb::Payload& result) const;
    void Fail(const std::exception_ptr& error) const;
  };

  struct Condition {
    std::weak_ptr<Slot> slot;
    std::function<bool()> holds;
  };

  // A failed activity or spawned task that the workflow has not looked at.
  struct UnawaitedFailure {
    std::shared_ptr<Slot> slot;
    bool reported = false;
  };

  // In runtime.cc: running the coroutines.
  void Deliver(const pb::Event& event);
  void Begin(const pb::WorkflowStarted& started);
  void NameRun(const std::string& run_id);
  Task<> RunMain(Task<Payload> main);
  Task<> RunUpdate(std::string id, Task<Payload> handler);
  void RunUntilBlocked();
  bool SettleOneCondition();
  // `parent` is null for a shielded task.
  void Adopt(Task<> task, std::shared_ptr<Slot> slot, Scope* parent);
  Task<> Supervise(std::uint64_t id, Task<> task, std::shared_ptr<Slot> slot);
  [[nodiscard]] std::vector<std::string> Waits() const;
  void Issue(pb::Event command);
  // Runs code that may only read.
  void ReadOnly(const std::function<void()>& read);
  void CheckMayChange() const;
  // Returns the headers that the interceptors give to one of the workflow's calls.
  [[nodiscard]] Headers HeadersFor(CallInfo::Kind kind, std::string_view name,
                                   const std::string& workflow_id) const;
  // `message` is a signal, a query or an update.
  template <class Message>
  void ShowToInterceptors(CallInfo::Kind kind, const Message& message) const;

  // In operations.cc. The command must have `next_seq_` as its number.
  void StartOperation(pb::Event command, Operation operation);
  void CancelOperation(std::uint32_t seq);
  void SettleOperation(const pb::Event& event);

  // In unawaited.cc: what the workflow's code leaves behind.
  bool MarkStrict();
  void NoteFailure(const std::shared_ptr<Slot>& slot);
  void ReportDropped(const std::string& text);
  void ReportUnawaitedFailures();
  // Issues `completion_`, or a failure in its place, unless an activity that nobody awaits is running.
  void TryToComplete();
  // Ends the run, or continues it as new, once no unawaited activity is still running.
  void Complete(pb::Event command);
  [[nodiscard]] bool HasWorkIn(const Scope& scope) const;

  const WorkflowFunctions& functions_;
  const Interceptors interceptors_;
  WorkflowInfo info_;
  WorkflowContext context_{*this};
  TaskView task_;
  std::pair<std::int64_t, std::int64_t> first_task_size_;  // The history's events and bytes.
  TimePoint now_;
  std::uint64_t random_state_ = 0;

  RunQueue queue_;
  std::shared_ptr<Scope> root_ = std::make_shared<Scope>(&queue_);
  std::map<std::uint64_t, Task<>> tasks_;
  std::uint64_t tasks_made_ = 0;
  std::vector<std::uint64_t> finished_tasks_;
  std::exception_ptr bug_;

  std::uint32_t next_seq_ = 1;
  std::map<std::uint32_t, Operation> operations_;
  std::map<std::uint32_t, std::shared_ptr<Scope>> stopping_;  // Canceled with kTry, and not yet ended.
  std::unordered_map<std::size_t, std::uint32_t> calls_;      // By the hash of an activity's type and input.
  std::list<Condition> conditions_;
  std::vector<std::pair<std::weak_ptr<Slot>, std::string>> waits_;  // Each wait, with its description.
  std::list<pb::WorkflowSignaled> signals_;
  std::map<std::string, std::function<Payload(const Payload&)>> query_handlers_;
  std::map<std::string, UpdateHandler> update_handlers_;
  int updates_running_ = 0;
  std::map<std::string, bool> patches_;
  std::size_t next_recorded_ = 0;  // Where to look for this task's next side effect.

  std::list<pb::Event> commands_;
  // The entries of `commands_` that start an operation. Canceling the operation in the same task
  // removes its command.
  std::map<std::uint32_t, std::list<pb::Event>::iterator> unsent_;
  std::vector<UnawaitedFailure> unawaited_;
  std::vector<std::string> dropped_;
  // Set when the workflow's function has returned. Its locals are gone, so no coroutine may run again.
  std::optional<pb::Event> completion_;
  bool marked_strict_ = false;  // This task has recorded the strict patch.
  bool closed_ = false;
  bool evicting_ = false;
};

pb::Event PatchCommand(const std::string& id, bool deprecated);
// In a replay, a task marks a patch only if it did the first time.
bool MarksPatch(const std::vector<pb::Event>* recorded, const std::string& id);

inline std::exception_ptr Canceled() { return std::make_exception_ptr(CanceledError()); }

}  // namespace swarmflow::internal
