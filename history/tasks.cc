#include "history/tasks.h"

#include "history/machine/activities.h"
#include "history/machine/validate.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {
namespace {

// A longer wait for the commit that starts a task is not held against its timeouts.
constexpr Duration kSlowCommit{50};

}  // namespace

template <class T>
void Tasks::ChangeRun(const std::string& space, const pb::TaskToken& token,
                      std::move_only_function<T(Workflow&, Transition&)> decide, Callback<T> done) {
  const auto finish = [this](Callback<T> tell, T value) {
    committer_.AfterCommit(
        [tell = std::move(tell), value = std::move(value)] mutable { tell(std::move(value)); });
  };
  if (!ValidateWorkflowId(token.workflow_id())) {
    finish(std::move(done), T());
    return;
  }
  workflows_.With(
      {space, token.workflow_id()}, [this, finish, run_id = token.run_id(), decide = std::move(decide),
                                     done = std::move(done)](Workflow& workflow) mutable {
        T value{};
        if (workflow.run && workflow.run->run_id == run_id) {
          workflows_.Change(workflow, [&](Transition& change) { value = decide(workflow, change); });
        }
        finish(std::move(done), std::move(value));
      });
}

void Tasks::StartTask(const std::string& space, const pb::TaskToken& token, SessionId session,
                      Callback<std::optional<pb::Task>> done) {
  const auto start = [token, session](Workflow& workflow, Transition& change) {
    if (!IsWorkflowTask(token)) return StartActivity(change, token, session);
    std::optional<pb::Task> task = StartWorkflowTask(change, token, session);
    if (!task) return task;
    workflow.queries.Board(*task->mutable_workflow());
    if (change.run.Open()) workflow.updates.Board(*task->mutable_workflow());
    return task;
  };
  auto hand_over = [this, space, asked_at = loop_.Now(),
                    done = std::move(done)](std::optional<pb::Task> task) mutable {
    if (task && loop_.Now() - asked_at > kSlowCommit) {
      const auto restart = [started = task->token()](Workflow&, Transition& change) {
        (IsWorkflowTask(started) ? RestartWorkflowTaskClock : RestartActivityClock)(change, started);
        return true;
      };
      ChangeRun<bool>(space, task->token(), restart, [](bool) {});
    }
    done(std::move(task));
  };
  ChangeRun<std::optional<pb::Task>>(space, token, start, std::move(hand_over));
}

void Tasks::ReportTask(const std::string& space, SessionId session, pb::Report report, Callback<bool> done) {
  const pb::TaskToken token = report.token();
  auto record = [this, session, report = std::move(report)](Workflow& workflow, Transition& change) mutable {
    return IsWorkflowTask(report.token()) ? OnWorkflowReport(workflow, change, session, report)
                                          : ReportActivity(change, session, std::move(report));
  };
  ChangeRun<bool>(space, token, std::move(record), std::move(done));
}

bool Tasks::OnWorkflowReport(Workflow& workflow, Transition& change, SessionId session, pb::Report& report) {
  const TaskOutcome outcome = ReportWorkflowTask(change, session, report);
  if (outcome == TaskOutcome::kStale || outcome == TaskOutcome::kDiscarded) return false;

  std::optional<Error> error;
  if (outcome == TaskOutcome::kFailed) {
    error = Error{Code::kFailedPrecondition, "the workflow's task fails: " + report.failure().message()};
  }
  for (const UpdateNews& news : change.updates) workflow.updates.Apply(news);
  workflow.updates.Settle(report, error, change.run.Open());
  // The answers wait for a commit that is staged only when this transition finishes.
  workflow.queries.Settle(report, error, [this](Reply<pb::Payload> reply, Result<pb::Payload> answer) {
    loop_.Defer([this, reply = std::move(reply), answer = std::move(answer)] mutable {
      committer_.AnswerAfterCommit(std::move(reply), std::move(answer));
    });
  });
  return true;
}

void Tasks::HeartbeatTask(const std::string& space, SessionId session, pb::Heartbeat heartbeat) {
  const pb::TaskToken token = heartbeat.token();
  auto record = [session, heartbeat = std::move(heartbeat)](Workflow&, Transition& change) mutable {
    HeartbeatActivity(change, session, std::move(heartbeat));
    return true;
  };
  ChangeRun<bool>(space, token, std::move(record), [](bool) {});
}

void Tasks::LoseTask(const std::string& space, const pb::TaskToken& token, std::string reason) {
  auto record = [token, reason = std::move(reason)](Workflow&, Transition& change) {
    if (IsWorkflowTask(token)) {
      LoseWorkflowTask(change, token);
    } else {
      LoseActivity(change, token, reason);
    }
    return true;
  };
  ChangeRun<bool>(space, token, std::move(record), [](bool) {});
}

}  // namespace swarmflow::history
