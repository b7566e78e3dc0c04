#pragma once

#include "common/dispatch.h"
#include "history/workflows.h"

namespace swarmflow::history {

// The history service's face toward matching: it brings each task's news to the run that it is for.
class Tasks final : public TaskSource {
 public:
  Tasks(Loop& loop, Committer& committer, Workflows& workflows)
      : loop_(loop), committer_(committer), workflows_(workflows) {}

  void StartTask(const std::string& space, const pb::TaskToken& token, SessionId session,
                 Callback<std::optional<pb::Task>> done) override;
  void ReportTask(const std::string& space, SessionId session, pb::Report report,
                  Callback<bool> done) override;
  void HeartbeatTask(const std::string& space, SessionId session, pb::Heartbeat heartbeat) override;
  void LoseTask(const std::string& space, const pb::TaskToken& token, std::string reason) override;

 private:
  // Runs `decide` if the token's run is still current, and gives `done` its value, or else a default
  // one, after the commit.
  template <class T>
  void ChangeRun(const std::string& space, const pb::TaskToken& token,
                 std::move_only_function<T(Workflow&, Transition&)> decide, Callback<T> done);

  bool OnWorkflowReport(Workflow& workflow, Transition& change, SessionId session, pb::Report& report);

  Loop& loop_;
  Committer& committer_;
  Workflows& workflows_;
};

}  // namespace swarmflow::history
