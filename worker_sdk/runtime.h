#pragma once

#include <deque>
#include <list>
#include <map>
#include <span>

#include "common/protocol.h"
#include "swarmflow/worker.h"

namespace swarmflow::internal {

// Runs one workflow's coroutines: events go in, commands come out. It cannot tell live events from
// replayed ones, which is what makes replay exact. It does no I/O, and belongs to one thread at a time.
class Runtime {
 public:
  Runtime(const WorkflowFunctions& functions, WorkflowInfo info)
      : functions_(functions), info_(std::move(info)) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  // Destroys the frames. What their destructors ask for is dropped.
  ~Runtime();

  // Shows the workflow one task's events, runs it until it can only wait, and returns its commands.
  // Throws what its code threw, unless that ends the run; the runtime is then of no further use.
  std::vector<pb::Event> Advance(std::span<const pb::Event> events);

  pb::QueryAnswer Answer(const pb::Query& query);

  [[nodiscard]] bool Closed() const { return closed_; }

 private:
  friend class swarmflow::WorkflowContext;

  // An activity or a timer.
  struct Operation {
    std::shared_ptr<Slot> slot;
    std::string activity_type;  // Empty for a timer.
    std::function<void(const Payload&)> decode;
    bool wait_for_cancellation = false;
  };

  struct Condition {
    std::weak_ptr<Slot> slot;
    std::function<bool()> holds;
  };

  void Deliver(const pb::Event& event);
  void Begin(const pb::WorkflowStarted& started);
  Task<> RunMain(Task<Payload> main);
  void EndOperation(std::uint32_t seq, const std::function<void(Operation&)>& settle);
  void CancelAll();

  void RunUntilBlocked();
  bool SettleOneCondition();

  void Adopt(Task<> task, std::shared_ptr<Slot> slot);
  Task<> Supervise(std::uint64_t id, Task<> task, std::shared_ptr<Slot> slot);
  // The command must have `next_seq_` as its number.
  void StartOperation(pb::Event command, Operation operation);
  void CancelOperation(std::uint32_t seq);
  void Issue(pb::Event command);
  void CheckNotInQuery() const;

  const WorkflowFunctions& functions_;
  WorkflowInfo info_;
  std::string workflow_type_;
  WorkflowContext context_{*this};
  TimePoint now_;
  std::int64_t history_length_ = 0;

  RunQueue queue_;
  std::map<std::uint64_t, Task<>> tasks_;
  std::uint64_t tasks_made_ = 0;
  std::vector<std::uint64_t> finished_tasks_;
  std::exception_ptr bug_;

  std::uint32_t next_seq_ = 1;
  std::map<std::uint32_t, Operation> operations_;
  std::list<Condition> conditions_;
  std::list<pb::WorkflowSignaled> signals_;
  std::map<std::string, std::function<Payload(const Payload&)>> query_handlers_;

  std::list<pb::Event> commands_;
  // Those of `commands_` that start an operation. Canceling one in the same task takes it back.
  std::map<std::uint32_t, std::list<pb::Event>::iterator> unsent_;
  bool cancel_requested_ = false;
  bool closed_ = false;
  bool in_query_ = false;
};

}  // namespace swarmflow::internal
