#include "history/machine/workflow_task.h"

#include <algorithm>

#include "history/machine/commands.h"
#include "history/machine/offers.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/crashes.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

using Phase = WorkflowTask::Phase;

// A failing task waits for a fix to the code, and should notice one soon after it is deployed.
constexpr Duration kFirstTaskBackoff{100};
constexpr Duration kLongestTaskBackoff{5000};

bool IsCurrentTask(const Run& run, const pb::TaskToken& token) {
  return run.task.phase != Phase::kNone && token.attempt() == run.task.serial;
}

// Whether the commands would close the run while it has signals that the task did not see. Continuing as new
// does not count, since it passes signals to the next run.
bool WouldDropSignals(const Run& run, const Commands& commands) {
  if (commands.empty() || run.unseen_signals.empty()) return false;
  const pb::Event& last = *commands.rbegin();
  return IsClosingCommand(last) && !last.has_workflow_continued_as_new() &&
         run.unseen_signals.back().id() > run.task.through;
}

TaskOutcome CompleteWorkflowTask(Transition& change, pb::Report& report) {
  Run& run = change.run;
  Commands commands = std::move(*report.mutable_workflow()->mutable_commands());
  if (!run.task.advance && commands.empty()) return TaskOutcome::kCompleted;
  if (!run.Open()) return TaskOutcome::kDiscarded;
  const std::string& build_id = report.workflow().pin_to_build();
  if (const Result<> valid =
          FirstError({ValidateCommands(run, commands), ValidateNameIfSet("the build id", build_id)});
      !valid) {
    *report.mutable_failure() =
        MakeFailure(pb::Failure::APPLICATION, "InvalidCommand", valid.error().message);
    FailWorkflowTask(change, report.failure());
    return TaskOutcome::kFailed;
  }
  run.task.closing = WouldDropSignals(run, commands);
  if (run.task.closing) return TaskOutcome::kDiscarded;

  if (run.task.failures.number() > 0) change.DeleteAttempt(kWorkflowTaskSeq);
  const Seq last_seq = run.last_seq;
  pb::Event event;
  event.mutable_workflow_task_completed()->set_through_event_id(run.task.through);
  event.mutable_workflow_task_completed()->set_command_count(commands.size());
  change.Record(std::move(event));
  // After the completion, so that a reset to this task starts unpinned.
  if (run.build_id.empty() && !build_id.empty()) PinToBuild(change, build_id);
  RecordCommands(change, std::move(commands));
  for (pb::Report& attempt : *report.mutable_workflow()->mutable_local_attempts()) {
    if (attempt.token().seq() > last_seq) ReportLocalAttempt(change, run.task.session, std::move(attempt));
  }
  return TaskOutcome::kCompleted;
}

}  // namespace

std::optional<pb::Task> StartWorkflowTask(Transition& change, const pb::TaskToken& token, SessionId session) {
  Run& run = change.run;
  WorkflowTask& state = run.task;
  if (!IsCurrentTask(run, token)) return std::nullopt;
  if (state.phase == Phase::kRunning) {
    // The first copy may have arrived after all, and its report would be taken for that of a second, which
    // has seen more. So a session that asks again gets another task, under another token.
    LoseWorkflowTask(change, token, session);
    return std::nullopt;
  }
  state.phase = Phase::kRunning;
  state.session = session;
  state.started_at = change.now;
  state.through = run.last_event_id;
  state.advance = run.HasUnseenEvents();

  pb::Task task;
  *task.mutable_token() = token;
  pb::WorkflowTask& body = *task.mutable_workflow();
  body.mutable_events()->Add(run.recent_events.begin(), run.recent_events.end());
  body.set_through_event_id(state.through);
  body.set_advance(state.advance);
  body.set_follows_failure(state.failures.number() > 0 || state.failures.losses() > 0);
  return task;
}

TaskOutcome ReportWorkflowTask(Transition& change, SessionId session, pb::Report& report) {
  WorkflowTask& task = change.run.task;
  if (!WorkflowTaskShouldGoOn(change.run, report.token(), session)) return TaskOutcome::kStale;
  task.phase = Phase::kNone;
  if (task.failures.losses() > 0) {
    ClearSuspicion(task.failures);
    if (task.failures.number() == 0) change.DeleteAttempt(kWorkflowTaskSeq);
  }
  if (report.has_workflow()) return CompleteWorkflowTask(change, report);
  FailWorkflowTask(change, BoundedFailure(report.failure()));
  return TaskOutcome::kFailed;
}

bool WorkflowTaskShouldGoOn(const Run& run, const pb::TaskToken& token, SessionId session) {
  return IsCurrentTask(run, token) && run.task.phase == Phase::kRunning && run.task.session == session;
}

void FailWorkflowTask(Transition& change, pb::Failure failure, Duration least_backoff) {
  WorkflowTask& task = change.run.task;
  task.closing = false;
  if (!task.advance || !change.run.Open()) return;

  pb::Attempt& failures = task.failures;
  if (failures.number() == 0) {
    pb::Event event;
    *event.mutable_workflow_task_failed()->mutable_failure() = failure;
    change.Record(std::move(event));
  }
  const Duration backoff = kFirstTaskBackoff * (1 << std::min(failures.number(), 10U));
  failures.set_number(failures.number() + 1);
  failures.set_ready_time_ms(
      ToMillis(change.now + std::max(std::min(backoff, kLongestTaskBackoff), least_backoff)));
  *failures.mutable_last_failure() = std::move(failure);
  change.NoteRetry(kWorkflowTaskSeq);
  change.StoreAttempt(kWorkflowTaskSeq, failures);
}

void PinToBuild(Transition& change, const std::string& build_id) {
  pb::Event event;
  event.mutable_build_pinned()->set_build_id(build_id);
  change.Record(std::move(event));
}

void WithdrawWorkflowTask(Transition& change) {
  WorkflowTask& task = change.run.task;
  if (task.phase != Phase::kOffered) return;
  change.Withdraw(change.run.Token(kWorkflowTaskSeq, task.serial));
  task.phase = Phase::kNone;
}

void LoseWorkflowTask(Transition& change, const pb::TaskToken& token, SessionId session) {
  const WorkflowTask& task = change.run.task;
  if (!IsCurrentTask(change.run, token) || (task.phase == Phase::kRunning && task.session != session)) return;
  change.run.task.phase = Phase::kNone;
  change.run.task.session = 0;
}

void RestartWorkflowTaskClock(Transition& change, const pb::TaskToken& token) {
  if (IsCurrentTask(change.run, token)) change.run.task.started_at = change.now;
}

void OnWorkflowTaskDeadline(Transition& change) {
  Run& run = change.run;
  if (run.task.phase != Phase::kRunning) return;  // The deadline was the end of a backoff or a delay.
  const pb::TaskToken token = run.Token(kWorkflowTaskSeq, run.task.serial);
  change.Revoke(token);
  LoseWorkflowTask(change, token, run.task.session);
  FailWorkflowTask(change,
                   MakeFailure(pb::Failure::TIMEOUT, "StartToClose",
                               std::format("no answer came from the worker within {}; workflow code must "
                                           "not block its thread",
                                           FormatDuration(Duration(run.Spec().task_timeout_ms())))));
}

TimePoint SettleWorkflowTask(Transition& change) {
  Run& run = change.run;
  WorkflowTask& task = run.task;
  if (task.phase == Phase::kRunning) return After(task.started_at, run.Spec().task_timeout_ms());
  task.delayed = run.Open() && run.first_task_at > change.now && !run.cancel_reason;
  if (task.delayed) return run.first_task_at;

  const bool due = run.HasUnseenEvents() || task.callers_wait;
  if (task.phase == Phase::kOffered && !due) {
    change.Revoke(run.Token(kWorkflowTaskSeq, task.serial));
    task.phase = Phase::kNone;
  }
  if (task.phase == Phase::kOffered || !due) return kNever;
  if (const TimePoint ready = FromMillis(task.failures.ready_time_ms()); ready > change.now) return ready;

  task.phase = Phase::kOffered;
  ++task.serial;
  OfferWorkflowTask(change);
  return kNever;
}

void OfferWorkflowTask(Transition& change) {
  const Run& run = change.run;
  pb::TaskOffer offer = MakeOffer(ClassOfWorkflowTask(run), run.Token(kWorkflowTaskSeq, run.task.serial),
                                  run.HasUnseenEvents() ? WorkflowTaskDueSince(run) : change.now);
  if (run.task.failures.losses() > 0) offer.set_isolate_ms(run.Spec().task_timeout_ms());
  if (run.task.phase == Phase::kRunning) offer.set_running_session(run.task.session);
  // A worker that failed the task may have old code, so after a failure no worker is preferred.
  if (run.task.failures.number() == 0) offer.set_preferred_session(run.task.session);
  change.Offer(std::move(offer));
}

TimePoint WorkflowTaskDueSince(const Run& run) {
  const TimePoint delay = run.cancel_reason ? TimePoint() : run.first_task_at;
  return std::max({run.last_event_at, delay, FromMillis(run.task.failures.ready_time_ms())});
}

}  // namespace swarmflow::history
