#pragma once

#include "history/workflows.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::history {

// The history service's face toward clients. api.proto gives each call's contract; the namespace must
// be one that exists.
class Service {
 public:
  Service(Loop& loop, Store& store, Workflows& workflows)
      : loop_(loop), store_(store), workflows_(workflows) {}

  void Start(const pb::StartWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Signal(const pb::SignalWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Cancel(const pb::StopWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Terminate(const pb::StopWorkflowRequest& request, Reply<pb::RunReference> reply);
  void Query(const pb::QueryWorkflowRequest& request, Reply<pb::Payload> reply);
  void Await(const pb::AwaitWorkflowRequest& request, Reply<pb::AwaitWorkflowResponse> reply);
  void Describe(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply);
  void GetHistory(const pb::GetHistoryRequest& request, Reply<pb::GetHistoryResponse> reply);
  void List(const pb::ListWorkflowsRequest& request, Reply<pb::ListWorkflowsResponse> reply);

 private:
  using Mutation = std::move_only_function<Result<>(Workflow&)>;

  // Runs `mutate` unless the request has been answered before. `valid` is the verdict on its fields.
  template <class Request>
  void Once(const Request& request, const Result<>& valid, Reply<pb::RunReference> reply, Mutation mutate);

  // A mutation that changes the current run.
  Mutation OnRun(std::move_only_function<Result<>(Transition&)> decide);

  void Watch(Workflow& workflow, Reply<pb::AwaitWorkflowResponse> reply);

  // Answers from a run that is not the current one, and so never changes.
  template <class T>
  void FromOldRun(RunFilter filter, Reply<T> reply, std::function<T(const Run&)> view);

  Loop& loop_;
  Store& store_;
  Workflows& workflows_;
};

}  // namespace swarmflow::history
