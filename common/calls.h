// The API's unary calls, listed once for the code that treats them all alike. Each is
// X(name, response), and takes a message called <name>Request.
#pragma once

#include "common/protocol.h"
#include "swarmflow/v1/api.pb.h"

#define SWARMFLOW_CALLS(X)                        \
  X(StartWorkflow, RunReference)                  \
  X(SignalWorkflow, RunReference)                 \
  X(UpdateWorkflow, UpdateWorkflowResponse)       \
  X(CancelWorkflow, RunReference)                 \
  X(TerminateWorkflow, RunReference)              \
  X(ResetWorkflow, RunReference)                  \
  X(DeleteWorkflow, RunReference)                 \
  X(QueryWorkflow, Payload)                       \
  X(AwaitWorkflow, AwaitWorkflowResponse)         \
  X(DescribeWorkflow, DescribeWorkflowResponse)   \
  X(GetHistory, GetHistoryResponse)               \
  X(ListWorkflows, ListWorkflowsResponse)         \
  X(CountWorkflows, CountWorkflowsResponse)       \
  X(FinishActivity, RunReference)                 \
  X(HeartbeatActivity, HeartbeatActivityResponse) \
  X(ChangeSchedule, Empty)                        \
  X(ListSchedules, ListSchedulesResponse)         \
  X(ListWorkers, ListWorkersResponse)             \
  X(DescribeTaskQueue, DescribeTaskQueueResponse) \
  X(CreateNamespace, Empty)                       \
  X(UpdateNamespace, Empty)                       \
  X(ListNamespaces, ListNamespacesResponse)       \
  X(CheckHealth, CheckHealthResponse)
