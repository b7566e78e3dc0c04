#include "history/handlers/tasks.h"

#include "common/log.h"
#include "common/metrics.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/crashes.h"
#include "history/machine/validate.h"
#include "history/machine/workflow_task.h"

namespace swarmflow::history {
namespace {

// If the commit that starts a task takes longer than this, the wait does not count toward
// the task's timeouts.
constexpr Duration kSlowCommit{50};

const Counter kCrashes("swarmflow_worker_crashes_total", "Workers that died while they ran one isolated task",
                       {Labels{{"task", "workflow"}}, Labels{{"task", "activity"}}});

// Matching may have chosen the session by an older offer: one from before the run was moved, or one whose
// commit was lost and whose number now belongs to another activity.
bool Suits(const pb::TaskRequest& start, const std::string& type, const std::string& build_id) {
  return (start.type().empty() || start.type() == type) && (build_id.empty() || start.build_id() == build_id);
}

void LogCrash(const Run& run, bool of_workflow, const std::string& culprit, const std::string& cause) {
  kCrashes.Add({{"task", of_workflow ? "workflow" : "activity"}});
  Log({{"workflow_id", run.key.id}, {"run_id", run.run_id}})
      .error("{} of workflow '{}' ({}) seems to crash its worker: {} while it ran alone", culprit, run.key.id,
             run.Spec().workflow_type(), cause);
}

void OnLoss(Workflow& workflow, Transition& change, const pb::TaskRequest& loss) {
  const Run& run = change.run;
  if (!IsWorkflowTask(loss.token())) {
    const auto activity = run.activities.find(loss.token().seq());
    const std::string type = activity == run.activities.end() ? "" : activity->second.request.activity_type();
    if (OnActivityLost(change, loss))
      LogCrash(run, /*of_workflow=*/false, std::format("activity {} (#{})", type, loss.token().seq()),
               loss.loss());
  } else if (OnWorkflowTaskLost(change, loss)) {
    LogCrash(run, /*of_workflow=*/true, run.task.advance ? "a task" : "a query or an update", loss.loss());
    const Error error{Code::kFailedPrecondition,
                      "the worker was lost twice while it ran the workflow's code, which seems to crash it"};
    workflow.updates.Settle({}, error, run.Open());
    workflow.queries.Settle(
        {}, error, [](Reply<pb::Payload> reply, Result<pb::Payload> refusal) { reply(std::move(refusal)); });
  }
}

std::optional<pb::Task> StartTask(Workflow& workflow, Transition& change, const pb::TaskRequest& request) {
  Run& run = change.run;
  const pb::TaskToken& token = request.token();
  if (!IsWorkflowTask(token)) {
    const auto found = run.activities.find(token.seq());
    if (found == run.activities.end() || QueueOf(run, found->second) != request.start()) return std::nullopt;
    Activity& activity = found->second;
    if (activity.Running() || Suits(request, activity.request.activity_type(), BuildOf(run, activity)))
      return StartActivity(change, token, request.session());
    activity.offered = false;
    change.Touch(token.seq());
    return std::nullopt;
  }
  if (!Suits(request, run.Spec().workflow_type(), run.build_id)) {
    LoseWorkflowTask(change, token, request.session());
    return std::nullopt;
  }
  std::optional<pb::Task> task = StartWorkflowTask(change, token, request.session());
  if (!task) return task;
  workflow.queries.AttachTo(*task->mutable_workflow());
  if (change.run.Open()) workflow.updates.AttachTo(*task->mutable_workflow());
  return task;
}

}  // namespace

void Tasks::ChangeRun(const std::string& space, const pb::TaskToken& token,
                      Callback<Workflow&, Transition&> decide, Callback<> done) {
  if (!ValidateWorkflowId(token.workflow_id())) {
    done();
    return;
  }
  workflows_.With({space, token.workflow_id()}, [this, run_id = token.run_id(), decide = std::move(decide),
                                                 done = std::move(done)](Workflow& workflow) mutable {
    if (workflow.run && workflow.run->run_id == run_id)
      workflows_.Change(workflow, [&](Transition& change) { decide(workflow, change); });
    done();
  });
}

void Tasks::Ask(pb::TaskRequest request, Callback<pb::TaskReply> done) {
  struct Exchange {
    pb::TaskRequest request;
    pb::TaskReply reply;
    Callback<pb::TaskReply> done;
  };
  auto owned = std::make_unique<Exchange>(std::move(request), pb::TaskReply(), std::move(done));
  Exchange& exchange = *owned;
  const bool wants_reply = !exchange.request.has_heartbeat();
  Callback<> answer = [this, owned = std::move(owned), asked_at = loop_.Now()] {
    if (owned->reply.has_task() && loop_.Now() - asked_at > kSlowCommit) {
      const auto restart = [started = owned->request.token()](Workflow&, Transition& change) {
        (IsWorkflowTask(started) ? RestartWorkflowTaskClock : RestartActivityClock)(change, started);
      };
      ChangeRun(owned->request.namespace_(), owned->request.token(), restart, [] {});
    }
    owned->reply.set_id(owned->request.id());
    owned->done(std::move(owned->reply));
  };
  ChangeRun(
      exchange.request.namespace_(), exchange.request.token(),
      [this, &exchange](Workflow& workflow, Transition& change) {
        Decide(workflow, change, exchange.request, exchange.reply);
      },
      [this, wants_reply, answer = std::move(answer)] mutable {
        if (wants_reply) committer_.AfterConfirmation(std::move(answer));
      });
}

void Tasks::Decide(Workflow& workflow, Transition& change, pb::TaskRequest& request, pb::TaskReply& reply) {
  const pb::TaskToken& token = request.token();
  const SessionId session = request.session();
  const bool of_workflow = IsWorkflowTask(token);
  using enum pb::TaskRequest::KindCase;
  switch (request.kind_case()) {
    case kStart:
      if (std::optional<pb::Task> task = StartTask(workflow, change, request))
        *reply.mutable_task() = std::move(*task);
      break;
    case kCheck:
      reply.set_yes(of_workflow ? WorkflowTaskShouldGoOn(change.run, token, session)
                                : ActivityShouldGoOn(change.run, token, session));
      break;
    case kReport:
      reply.set_yes(of_workflow ? OnWorkflowReport(workflow, change, session, *request.mutable_report())
                                : ReportActivity(change, session, std::move(*request.mutable_report())));
      break;
    case kHeartbeat: HeartbeatActivity(change, session, std::move(*request.mutable_heartbeat())); break;
    case kLoss: OnLoss(workflow, change, request); break;
    case KIND_NOT_SET: break;
  }
}

bool Tasks::OnWorkflowReport(Workflow& workflow, Transition& change, SessionId session, pb::Report& report) {
  const TaskOutcome outcome = ReportWorkflowTask(change, session, report);
  if (outcome == TaskOutcome::kStale || outcome == TaskOutcome::kDiscarded) return false;

  std::optional<Error> error;
  if (outcome == TaskOutcome::kFailed) {
    error = Error{Code::kFailedPrecondition, "the workflow's task fails: " + report.failure().message()};
  }
  for (const UpdateStatusChange& news : change.updates) workflow.updates.Apply(news);
  workflow.updates.Settle(report, error, change.run.Open());
  // A run that passes unread signals to the next run would answer queries without them, so the
  // next run answers.
  if (!change.run.closing_event.workflow_continued_as_new().unread_signals().empty()) return true;
  // The answers wait for a commit that is staged only when this transition finishes.
  workflow.queries.Settle(report, error, [this](Reply<pb::Payload> reply, Result<pb::Payload> answer) {
    loop_.Defer([this, reply = std::move(reply), answer = std::move(answer)] mutable {
      committer_.AnswerAfterCommit(std::move(reply), std::move(answer));
    });
  });
  return true;
}

}  // namespace swarmflow::history
