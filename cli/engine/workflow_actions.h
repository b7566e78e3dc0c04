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
  UpdateOptions update;
  RunFilter filter;
  std::size_t limit = 100;
  std::string page_token;
  bool follow = false;
  std::string reset_to;
};

using WorkflowAction = void(const Globals&, const WorkflowFlags&);

WorkflowAction StartWorkflow, ExecuteWorkflow, AwaitWorkflow, ListWorkflows, CountWorkflows, DescribeWorkflow,
    ShowHistory, SignalWorkflow, QueryWorkflow, UpdateWorkflow, CancelWorkflow, TerminateWorkflow,
    ResetWorkflow, DeleteWorkflow;

}  // namespace swarmflow::cli
