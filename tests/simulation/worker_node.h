#pragma once

#include "tests/simulation/checker.h"
#include "tests/simulation/cluster/wires.h"
#include "worker_sdk/worker/local_attempts.h"

namespace swarmflow::simulation {

// A worker process: the SDK's own bookkeeping and replay, connected as internal::WorkerSession does it.
class WorkerNode {
 public:
  WorkerNode(World& world, Wires& wires, const Database& database, Checker& checker, const std::string& name,
             const std::string& task_queue, const std::string& build_id);

  void Start(Duration delay);
  // It starts again after `downtime`, if one is given.
  void Crash(std::optional<Duration> downtime);
  // Says goodbye with no grace, so that tasks are on their way to it.
  void Leave(Duration downtime);
  void Freeze(Duration duration) { process_.Freeze(duration); }

  [[nodiscard]] bool HoldsTasks() const { return tasks_ && !tasks_->Peek().empty; }

 private:
  void Exit(std::optional<Duration> downtime);
  void BeginSession();
  void Connect();
  void OnMessage(pb::ToWorker message);
  void OnEnd(const Error& reason);
  void Send();
  void Run(pb::Task task, std::stop_token stop);
  void RunWorkflowTask(const pb::Task& task);
  void Work(const AsyncActivity<std::uint32_t>& attempt, Chore chore, int ticks_done);
  // Runs `work` unless the process has crashed by then, and sends what it has to report.
  void Later(Duration delay, Callback<> work);

  World& world_;
  Wires& wires_;
  Checker& checker_;
  Process process_;
  Registry registry_;
  pb::Registration registration_;
  internal::WorkflowCache cache_;
  std::shared_ptr<internal::HeldTasks> tasks_;  // Of this life. Null between lives.
  std::shared_ptr<Link<pb::FromWorker>> link_;
  bool resume_ = false;
  std::optional<Duration> idle_limit_;  // Set while the link is welcomed.
  Alarm next_;                          // To connect, or to renew the lease.
};

}  // namespace swarmflow::simulation
