#pragma once

#include "common/contracts/dispatch.h"
#include "history/cache/workflows.h"

namespace swarmflow::history {

// Handles matching's requests to the history service, by applying each to the run that owns the task.
class Tasks {
 public:
  Tasks(Loop& loop, Committer& committer, Workflows& workflows)
      : loop_(loop), committer_(committer), workflows_(workflows) {}

  // Implements TaskSource::Ask.
  void Ask(pb::TaskRequest request, Callback<pb::TaskReply> done);

 private:
  // Runs `decide` if the token's run is still current, and then `done`.
  void ChangeRun(const std::string& space, const pb::TaskToken& token,
                 Callback<Workflow&, Transition&> decide, Callback<> done);

  void Decide(Workflow& workflow, Transition& change, pb::TaskRequest& request, pb::TaskReply& reply);
  bool OnWorkflowReport(Workflow& workflow, Transition& change, SessionId session, pb::Report& report);

  Loop& loop_;
  Committer& committer_;
  Workflows& workflows_;
};

}  // namespace swarmflow::history
