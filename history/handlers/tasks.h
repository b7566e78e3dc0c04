#pragma once

#include "common/contracts/dispatch.h"
#include "history/cache/workflows.h"

namespace swarmflow::history {

// The history service's face toward matching: it brings each task's news to the run that it is for.
class Tasks {
 public:
  Tasks(Loop& loop, Committer& committer, Workflows& workflows)
      : loop_(loop), committer_(committer), workflows_(workflows) {}

  // Follows TaskSource::Ask.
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
