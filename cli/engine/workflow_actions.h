// What each `swarmctl workflow` command does, once its flags have been read.
#pragma once

#include "cli/flags.h"

namespace swarmflow::cli {

struct WorkflowFlags {
  std::string id;
  std::string run_id;
  std::string name;
  std::string reason;
  InputFlags input;
  StartFlags start;
  InputFlags start_input;
  std::string update_id;
  Duration timeout{};
  RunFilter filter;
  std::optional<std::size_t> limit;
  std::string page_token;
  bool follow = false;
  std::string reset_to;
  std::string to_build;
  bool all = false;
  bool confirmed = false;
};

using WorkflowAction = void(const Globals&, const WorkflowFlags&);

WorkflowAction StartWorkflow, ExecuteWorkflow, AwaitWorkflow, ListWorkflows, CountWorkflows, DescribeWorkflow,
    ShowHistory, SignalWorkflow, QueryWorkflow, UpdateWorkflow, CancelWorkflow, TerminateWorkflow,
    ResetWorkflow, DeleteWorkflow, MoveWorkflow, RetryWorkflowTask;

}  // namespace swarmflow::cli
