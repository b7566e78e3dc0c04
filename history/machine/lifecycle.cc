#include "history/machine/lifecycle.h"

#include "common/contracts/limits.h"
#include "history/machine/operations/attempts.h"
#include "history/machine/operations/messages.h"
#include "history/machine/operations/retry.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

constexpr Duration kDefaultTaskTimeout = std::chrono::seconds(10);

void RecordSignal(Transition& change, pb::WorkflowSignaled signal) {
  pb::Event event;
  *event.mutable_workflow_signaled() = std::move(signal);
  change.Record(std::move(event));
}

void RecordStart(Transition& change, pb::WorkflowStarted started) {
  started.set_workflow_id(change.run.key.id);
  started.set_run_id(change.run.run_id);
  pb::Event event;
  *event.mutable_workflow_started() = std::move(started);
  change.Record(std::move(event));
  change.Touch(kRunSeq);
}

// `closing` is a WorkflowFailed or a WorkflowTimedOut.
template <class Closing>
void DecideRetry(const Transition& change, Closing& closing) {
  const Run& run = change.run;
  closing.clear_retry();
  if (!run.Spec().has_retry()) return;
  pb::WorkflowRetry& retry = *closing.mutable_retry();
  const auto delay = RetryDelay(run.Spec().retry(), run.started.attempt(), closing.failure());
  if (run.cancel_reason) {
    retry.set_state(pb::RETRY_STATE_CANCEL_REQUESTED);
  } else if (!delay) {
    retry.set_state(delay.error());
  } else if (change.now + *delay >= run.chain_deadline) {
    retry.set_state(pb::RETRY_STATE_TIMEOUT);
  } else {
    retry.set_state(pb::RETRY_STATE_IN_PROGRESS);
    retry.set_delay_ms(delay->count());
  }
}

void AbandonUpdates(Transition& change) {
  for (const auto& [id, update] : change.run.updates) {
    pb::Outcome outcome;
    *outcome.mutable_failure() = MakeFailure(pb::Failure::APPLICATION, "AcceptedUpdateCompletedWorkflow",
                                             "the run closed before the update's handler had finished; the "
                                             "workflow can wait for HandlersFinished");
    change.updates.push_back({id, std::move(outcome)});
  }
}

}  // namespace

Result<> ValidateSpec(const pb::WorkflowSpec& spec) {
  if (!pb::WorkflowSpec::IdReuse_IsValid(spec.id_reuse()) ||
      !pb::WorkflowSpec::IdConflict_IsValid(spec.id_conflict())) {
    return Refuse(Code::kInvalidArgument, "this server does not know that id policy");
  }
  if (spec.id_conflict() == pb::WorkflowSpec::TERMINATE_EXISTING &&
      spec.id_reuse() == pb::WorkflowSpec::REJECT_DUPLICATE) {
    return Refuse(Code::kInvalidArgument,
                  "a start cannot both terminate the running workflow and reject a duplicate id");
  }
  std::size_t memo_bytes = 0;
  for (const auto& [key, value] : spec.memo()) {
    if (Result<> valid = ValidateName("a memo key", key); !valid) return valid;
    memo_bytes += key.size() + value.data().size();
  }
  for (const auto& [key, value] : spec.typed_attributes()) {
    if (Result<> valid = ValidateTypedAttribute(key, value); !valid) return valid;
    if (spec.attributes().contains(key))
      return Refuse(Code::kInvalidArgument,
                    "attribute '{}' is given both as text and with a type; leave one out", key);
  }
  return FirstError(
      {ValidateName("the workflow type", spec.workflow_type()),
       ValidateName("the task queue", spec.task_queue()),
       ValidatePayload("the workflow's input", spec.input()), ValidateSize("the memo", memo_bytes),
       ValidateAttributes(spec.attributes()), ValidateDuration("the task timeout", spec.task_timeout_ms()),
       ValidateDuration("the run timeout", spec.run_timeout_ms()),
       ValidateDuration("the execution timeout", spec.execution_timeout_ms()),
       ValidateDuration("the start delay", spec.start_delay_ms()), ValidateRetryPolicy(spec.retry()),
       ValidateAttributeCount(spec.attributes().size() + spec.typed_attributes().size()),
       ValidatePriority(spec.priority()), ValidateHeaders(spec.headers())});
}

Result<> ValidateSignal(const pb::WorkflowSignaled& signal) {
  return FirstError({ValidateName("the signal's name", signal.name()),
                     ValidatePayload("the signal", signal.input()), ValidateHeaders(signal.headers())});
}

void StartRun(Transition& change, pb::WorkflowSpec spec, const std::optional<pb::Parent>& parent) {
  pb::WorkflowStarted started;
  started.set_chain_id(change.run.run_id);
  started.set_attempt(1);
  if (parent) *started.mutable_parent() = *parent;
  if (spec.task_timeout_ms() == 0) spec.set_task_timeout_ms(kDefaultTaskTimeout.count());
  if (spec.execution_timeout_ms() != 0) {
    started.set_deadline_time_ms(ToMillis(change.now) + spec.start_delay_ms() + spec.execution_timeout_ms());
  }
  *started.mutable_spec() = std::move(spec);
  RecordStart(change, std::move(started));
}

void ContinueRun(Transition& change, const Run& previous) {
  pb::WorkflowStarted started = previous.started;
  started.set_deadline_time_ms(previous.chain_deadline == kNever ? 0 : ToMillis(previous.chain_deadline));
  pb::WorkflowSpec& spec = *started.mutable_spec();
  spec.set_start_delay_ms(previous.Retry().delay_ms());
  if (previous.status != pb::RUN_STATUS_CONTINUED_AS_NEW) {
    started.set_attempt(started.attempt() + 1);
    *started.mutable_last_failure() = OutcomeOf(previous.closing_event).failure();
    RecordStart(change, std::move(started));
    return;
  }

  const pb::WorkflowContinuedAsNew& continued = previous.closing_event.workflow_continued_as_new();
  started.set_attempt(1);
  started.clear_last_failure();
  if (!continued.workflow_type().empty()) spec.set_workflow_type(continued.workflow_type());
  if (!continued.task_queue().empty()) spec.set_task_queue(continued.task_queue());
  *spec.mutable_input() = continued.input();
  *spec.mutable_memo() = {previous.memo.begin(), previous.memo.end()};
  *spec.mutable_attributes() = {previous.attributes.begin(), previous.attributes.end()};
  *spec.mutable_typed_attributes() = {previous.typed_attributes.begin(), previous.typed_attributes.end()};
  RecordStart(change, std::move(started));
  // The same worker is preferred, since another may be much further from the server.
  change.run.task.session = previous.task.session;
  for (const pb::WorkflowSignaled& signal : continued.unread_signals()) RecordSignal(change, signal);
  for (const pb::Event& event : previous.unseen_signals) RecordSignal(change, event.workflow_signaled());
  if (previous.cancel_reason) RequestCancel(change, *previous.cancel_reason);
}

Result<> SignalRun(Transition& change, pb::WorkflowSignaled signal) {
  const Run& run = change.run;
  if (Result<> allowed = FirstError({CheckOpen(run), CheckHistoryRoom(run, 1, signal.ByteSizeLong())});
      !allowed) {
    return allowed;
  }
  if (run.task.closing) {
    return Refuse(Code::kResourceExhausted, "workflow '{}' is trying to close; try again", run.key.id);
  }
  RecordSignal(change, std::move(signal));
  return {};
}

void RequestCancel(Transition& change, const std::string& reason) {
  if (!change.run.Open() || change.run.cancel_reason) return;
  pb::Event event;
  event.mutable_workflow_cancel_requested()->set_reason(reason);
  change.Record(std::move(event));
}

Result<> TerminateRun(Transition& change, const std::string& reason, bool replaced) {
  return CheckOpen(change.run).transform([&] {
    pb::Event event;
    event.mutable_workflow_terminated()->set_reason(reason);
    event.mutable_workflow_terminated()->set_replaced(replaced);
    CloseRun(change, std::move(event));
  });
}

void TimeOutRun(Transition& change) {
  const bool chain = change.run.chain_deadline <= change.run.run_deadline;
  const pb::WorkflowSpec& spec = change.run.Spec();
  pb::Event event;
  *event.mutable_workflow_timed_out()->mutable_failure() = MakeFailure(
      pb::Failure::TIMEOUT, chain ? "Execution" : "Run",
      std::format("the workflow's {} timeout of {} ran out", chain ? "execution" : "run",
                  FormatDuration(Duration(chain ? spec.execution_timeout_ms() : spec.run_timeout_ms()))));
  CloseRun(change, std::move(event));
}

void CloseRun(Transition& change, pb::Event event) {
  if (event.has_workflow_failed()) DecideRetry(change, *event.mutable_workflow_failed());
  if (event.has_workflow_timed_out()) DecideRetry(change, *event.mutable_workflow_timed_out());
  for (auto& [seq, activity] : change.run.activities) ReleaseActivity(change, activity);
  const pb::Attempt& failures = change.run.task.failures;
  if (failures.number() > 0 || failures.losses() > 0) change.DeleteAttempt(kWorkflowTaskSeq);
  AbandonUpdates(change);
  ReleaseChildren(change);
  change.Record(std::move(event));
  if (change.run.ChainEnded()) ReportToParent(change, "end");
}

Result<> CheckOpen(const Run& run) {
  if (run.Open()) return {};
  return Refuse(Code::kNotFound, "workflow '{}' has already closed", run.key.id);
}

Result<> CheckHistoryRoom(const Run& run, std::int64_t events, std::size_t bytes) {
  events += run.last_event_id;
  bytes += run.history_bytes;
  if (events <= kMaxHistoryEvents && bytes <= kMaxHistoryBytes) return {};
  return Refuse(Code::kFailedPrecondition,
                "the history of '{}' would have {} events and {} bytes, and the limits are {} and {}; the "
                "workflow must continue as new, end or be terminated",
                run.key.id, events, bytes, kMaxHistoryEvents, kMaxHistoryBytes);
}

}  // namespace swarmflow::history
