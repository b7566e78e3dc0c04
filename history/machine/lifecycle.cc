#include "history/machine/lifecycle.h"

#include "common/limits.h"
#include "history/machine/activities.h"

namespace swarmflow::history {
namespace {

constexpr Duration kDefaultTaskTimeout = std::chrono::seconds(10);

void RecordSignal(Transition& change, pb::WorkflowSignaled signal) {
  pb::Event event;
  *event.mutable_workflow_signaled() = std::move(signal);
  change.Record(std::move(event));
}

Result<> CheckOpen(const Run& run) {
  if (run.Open()) return {};
  return Refuse(Code::kNotFound, "workflow '{}' has already closed", run.key.id);
}

}  // namespace

void StartRun(Transition& change, pb::WorkflowStarted started) {
  if (started.chain_id().empty()) started.set_chain_id(change.run.run_id);
  if (started.task_timeout_ms() == 0) started.set_task_timeout_ms(kDefaultTaskTimeout.count());
  pb::Event event;
  *event.mutable_workflow_started() = std::move(started);
  change.Record(std::move(event));
}

void ContinueRun(Transition& change, const Run& previous) {
  const pb::WorkflowContinuedAsNew& continued = previous.closing_event.workflow_continued_as_new();
  pb::WorkflowStarted started;
  started.set_workflow_type(previous.workflow_type);
  started.set_task_queue(previous.task_queue);
  started.set_chain_id(previous.chain_id);
  started.set_task_timeout_ms(previous.task_timeout.count());
  started.mutable_memo()->insert(previous.memo.begin(), previous.memo.end());
  *started.mutable_input() = continued.input();
  StartRun(change, std::move(started));

  for (const pb::WorkflowSignaled& signal : continued.unread_signals()) RecordSignal(change, signal);
  for (const pb::Event& event : previous.unseen_signals) RecordSignal(change, event.workflow_signaled());
  if (previous.cancel_reason) RequestCancel(change, *previous.cancel_reason);
}

Result<> SignalRun(Transition& change, const std::string& name, pb::Payload input) {
  const Run& run = change.run;
  if (Result<> allowed = FirstError({CheckOpen(run), CheckHistoryRoom(run, 1, input.data().size())});
      !allowed) {
    return allowed;
  }
  if (run.task.closing) {
    return Refuse(Code::kResourceExhausted, "workflow '{}' is trying to close; try again", run.key.id);
  }
  pb::WorkflowSignaled signal;
  signal.set_name(name);
  *signal.mutable_input() = std::move(input);
  RecordSignal(change, std::move(signal));
  return {};
}

void RequestCancel(Transition& change, const std::string& reason) {
  if (!change.run.Open() || change.run.cancel_reason) return;
  pb::Event event;
  event.mutable_workflow_cancel_requested()->set_reason(reason);
  change.Record(std::move(event));
}

Result<> TerminateRun(Transition& change, const std::string& reason) {
  return CheckOpen(change.run).transform([&] {
    pb::Event event;
    event.mutable_workflow_terminated()->set_reason(reason);
    CloseRun(change, std::move(event));
  });
}

void CloseRun(Transition& change, pb::Event event) {
  for (auto& [seq, activity] : change.run.activities) ReleaseActivity(change, activity);
  if (change.run.task.failures.number() > 0) change.DeleteAttempt(kWorkflowTaskSeq);
  change.Record(std::move(event));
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
