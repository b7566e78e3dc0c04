#pragma once

#include "history/cache/workflows.h"

namespace swarmflow::history {

// The calls that change a workflow, from clients and from other workflows. api.proto gives each one's
// contract; the namespace must be one that exists.
class Mutations {
 public:
  Mutations(Loop& loop, Store& store, Committer& committer, Requests& requests, Workflows& workflows,
            Duration long_poll)
      : loop_(loop),
        store_(store),
        committer_(committer),
        requests_(requests),
        workflows_(workflows),
        long_poll_(long_poll) {}

  void Handle(const pb::StartWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::SignalWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::UpdateWorkflowRequest& request, Reply<pb::UpdateWorkflowResponse> reply);
  void Handle(const pb::CancelWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::TerminateWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::ResetWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::DeleteWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::MoveWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::SteerActivityRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::FinishActivityRequest& request, Reply<pb::RunReference> reply);
  void Handle(const pb::HeartbeatActivityRequest& request, Reply<pb::HeartbeatActivityResponse> reply);

  // These two methods, in deliveries.cc, implement Outbox::Sender: Handle runs at the receiver, and
  // Acknowledge at the sender.
  void Handle(const pb::Message& message, Reply<pb::RunReference> reply);
  void Acknowledge(const pb::Message& message, Result<pb::RunReference> receipt, Callback<> staged);

 private:
  using Mutation = std::move_only_function<Result<pb::RunReference>(Workflow&)>;
  using Decision = std::move_only_function<Result<>(Transition&)>;

  // Calls `use` when the workflow is in memory and it is known whether the request has been answered.
  void WithAnswer(const RequestKey& key, Callback<Workflow&, std::optional<pb::Answer>> use);
  // Runs `mutate` unless the request has been answered before.
  void Once(const RequestKey& key, Reply<pb::RunReference> reply, Mutation mutate);

  Result<pb::RunReference> OnRun(Workflow& workflow, Decision decide);
  // Starts a chain if the id policies allow it.
  Result<pb::RunReference> Start(Workflow& workflow, pb::WorkflowSpec spec,
                                 const std::optional<pb::Parent>& parent = std::nullopt);
  Result<pb::RunReference> Signal(Workflow& workflow, pb::WorkflowSignaled signal,
                                  std::optional<pb::WorkflowSpec> start);
  Result<pb::RunReference> Cancel(Workflow& workflow, const std::string& reason);
  Result<pb::RunReference> Delete(Workflow& workflow);
  Result<Updates::Call> AdmitUpdate(Workflow& workflow, pb::UpdateWorkflowRequest request);

  // In deliveries.cc.
  Result<pb::RunReference> Receive(Workflow& workflow, pb::Message message);
  Result<pb::RunReference> ReceiveBulkItem(Workflow& workflow, const pb::Message::BulkItem& item);
  Result<pb::RunReference> ReceiveAdoption(Workflow& workflow, const pb::Message& message);

  struct Reset;
  void ReadForReset(std::unique_ptr<Reset> reset);
  Result<pb::RunReference> ApplyReset(Workflow& workflow, Reset& reset);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Requests& requests_;
  Workflows& workflows_;
  Duration long_poll_;
};

}  // namespace swarmflow::history
