#pragma once

#include "history/cache/workflows.h"

namespace swarmflow::history {

// The calls that only read. api.proto gives each one's contract; the namespace must be one that exists.
class Reads {
 public:
  Reads(Loop& loop, Store& store, Committer& committer, Workflows& workflows, Duration long_poll)
      : loop_(loop), store_(store), committer_(committer), workflows_(workflows), long_poll_(long_poll) {}

  void Handle(const pb::QueryWorkflowRequest& request, Reply<pb::Payload> reply);
  void Handle(const pb::AwaitWorkflowRequest& request, Reply<pb::AwaitWorkflowResponse> reply);
  void Handle(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply);
  void Handle(const pb::GetHistoryRequest& request, Reply<pb::GetHistoryResponse> reply);
  void Handle(const pb::ListWorkflowsRequest& request, Reply<pb::ListWorkflowsResponse> reply);
  void Handle(const pb::CountWorkflowsRequest& request, Reply<pb::CountWorkflowsResponse> reply);

 private:
  void Watch(Workflow& workflow, Duration wait, Reply<pb::AwaitWorkflowResponse> reply);
  // Answers from a run that is not the current one, and so never changes.
  template <class T>
  void FromOldRun(RunFilter filter, Reply<T> reply, std::function<T(const Run&)> view);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Workflows& workflows_;
  Duration long_poll_;
};

}  // namespace swarmflow::history
