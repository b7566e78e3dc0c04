// The API's unary calls, listed once for the code that treats them all alike. Each is
// X(name, response, right), takes a message called <name>Request, and needs that right in its namespace.
#pragma once

#include "common/contracts/protocol.h"
#include "swarmflow/v1/api.pb.h"

// The calls that the history service answers.
#define SWARMFLOW_HISTORY_CALLS(X)                         \
  X(StartWorkflow, RunReference, kWrite)                   \
  X(SignalWorkflow, RunReference, kWrite)                  \
  X(UpdateWorkflow, UpdateWorkflowResponse, kWrite)        \
  X(CancelWorkflow, RunReference, kWrite)                  \
  X(TerminateWorkflow, RunReference, kWrite)               \
  X(ResetWorkflow, RunReference, kWrite)                   \
  X(DeleteWorkflow, RunReference, kAdmin)                  \
  X(QueryWorkflow, Payload, kRead)                         \
  X(AwaitWorkflow, AwaitWorkflowResponse, kRead)           \
  X(DescribeWorkflow, DescribeWorkflowResponse, kRead)     \
  X(GetHistory, GetHistoryResponse, kRead)                 \
  X(ListWorkflows, ListWorkflowsResponse, kRead)           \
  X(CountWorkflows, CountWorkflowsResponse, kRead)         \
  X(MoveWorkflow, RunReference, kWrite)                    \
  X(StartBulkOperation, Empty, kWrite)                     \
  X(ListBulkOperations, ListBulkOperationsResponse, kRead) \
  X(SteerActivity, RunReference, kWrite)                   \
  X(FinishActivity, RunReference, kWrite)                  \
  X(HeartbeatActivity, HeartbeatActivityResponse, kWrite)  \
  X(ChangeSchedule, Empty, kWrite)                         \
  X(ListSchedules, ListSchedulesResponse, kRead)

#define SWARMFLOW_CALLS(X)                               \
  SWARMFLOW_HISTORY_CALLS(X)                             \
  X(ListWorkers, ListWorkersResponse, kRead)             \
  X(DrainWorker, Empty, kAdmin)                          \
  X(DescribeTaskQueue, DescribeTaskQueueResponse, kRead) \
  X(ListTaskQueues, ListTaskQueuesResponse, kRead)       \
  X(UpdateTaskQueue, Empty, kWrite)                      \
  X(CreateNamespace, Empty, kAdmin)                      \
  X(UpdateNamespace, Empty, kAdmin)                      \
  X(ListNamespaces, ListNamespacesResponse, kNone)       \
  X(DescribeCluster, DescribeClusterResponse, kRead)     \
  X(CheckHealth, CheckHealthResponse, kNone)
