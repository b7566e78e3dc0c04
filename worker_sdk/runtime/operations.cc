// What a workflow starts and history settles: activities, timers, children and messages.
#include "common/text.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/runtime/runtime.h"

namespace swarmflow {
namespace internal {
namespace {

std::uint32_t SeqOf(const pb::Event& event) {
  using enum pb::Event::KindCase;
  switch (event.kind_case()) {
    case kActivityCompleted: return event.activity_completed().seq();
    case kActivityFailed: return event.activity_failed().seq();
    case kTimerFired: return event.timer_fired().seq();
    case kChildStarted: return event.child_started().seq();
    case kChildClosed: return event.child_closed().seq();
    case kMessageDelivered: return event.message_delivered().seq();
    case kMessageRefused: return event.message_refused().seq();
    default: return 0;
  }
}

std::exception_ptr ErrorOf(const std::string& activity_type, const pb::ActivityFailed& failed) {
  if (failed.failure().kind() == pb::Failure::CANCELED) return Canceled();
  return std::make_exception_ptr(ActivityError(activity_type, FromProto(failed.failure()),
                                               static_cast<RetryState>(failed.retry_state())));
}

std::exception_ptr ErrorOf(const std::string& child_id, const pb::ChildClosed& closed,
                           bool cancel_requested) {
  if (cancel_requested && closed.status() == pb::RUN_STATUS_CANCELED) return Canceled();
  return std::make_exception_ptr(
      ChildError(child_id, static_cast<RunStatus>(closed.status()), FromProto(closed.outcome().failure())));
}

}  // namespace

void Runtime::Operation::Succeed(const pb::Payload& result) const {
  try {
    if (decode) decode(FromProto(result));
  } catch (const DecodeError& error) {
    throw DecodeError(
        std::format("the result of {} is not what the workflow expects: {}", name, error.what()));
  }
  slot->Settle();
}

void Runtime::Operation::Fail(const std::exception_ptr& error) const {
  if (started) started->Settle(error);
  slot->Settle(error);
}

std::uint32_t Runtime::CountCall(const pb::ActivityScheduled& request) {
  const std::hash<std::string> hash;
  return ++calls_[(31 * hash(request.activity_type())) + hash(request.input().data())];
}

Headers Runtime::HeadersFor(CallInfo::Kind kind, std::string_view name,
                            const std::string& workflow_id) const {
  // The server gives an activity its workflow's headers.
  CallInfo call{kind, std::string(name), workflow_id,
                kind == CallInfo::Kind::kStart ? info_.headers : Headers()};
  for (const std::shared_ptr<Interceptor>& each : interceptors_) each->OnWorkflowCall(info_, call);
  return std::move(call.headers);
}

void Runtime::StartOperation(pb::Event command, Operation operation) {
  Issue(std::move(command));
  if (closed_) return;
  const std::uint32_t seq = next_seq_++;
  const std::shared_ptr<Slot> slot = operation.slot;
  // A message cannot be canceled once it is sent, unless its scope was already canceled.
  if (operation.kind != OperationKind::kMessage || queue_.scope->Settled())
    slot->on_cancel = [this, seq] { CancelOperation(seq); };
  unsent_[seq] = std::prev(commands_.end());
  operations_.emplace(seq, std::move(operation));
  queue_.scope->Add(slot);
}

void Runtime::CancelOperation(std::uint32_t seq) {
  CheckMayChange();
  if (closed_) return;
  Operation& operation = operations_.at(seq);
  if (const auto unsent = unsent_.extract(seq)) {
    commands_.erase(unsent.mapped());
  } else if (operation.on_cancel != OnCancel::kAbandon) {
    pb::Event command;
    if (operation.kind == OperationKind::kTimer) command.mutable_timer_canceled()->set_seq(seq);
    if (operation.kind == OperationKind::kActivity) command.mutable_activity_cancel_requested()->set_seq(seq);
    if (operation.kind == OperationKind::kChild) command.mutable_child_cancel_requested()->set_seq(seq);
    Issue(std::move(command));
    operation.cancel_requested = true;
    if (operation.on_cancel == OnCancel::kWait) return;
    if (operation.kind != OperationKind::kTimer) stopping_[seq] = operation.slot->scope;
  }
  operations_.extract(seq).mapped().Fail(Canceled());
}

void Runtime::SettleOperation(const pb::Event& event) {
  // A canceled operation may still end afterwards, and nobody waits for it then.
  if (!event.has_child_started()) stopping_.erase(SeqOf(event));
  const auto found = operations_.find(SeqOf(event));
  if (found == operations_.end()) return;
  if (event.has_child_started()) {
    if (found->second.started) found->second.started->Settle();
    return;
  }
  const Operation operation = std::move(operations_.extract(found).mapped());
  if (event.has_activity_failed()) {
    operation.Fail(ErrorOf(operation.name, event.activity_failed()));
    if (operation.on_cancel != OnCancel::kAbandon) NoteFailure(operation.slot);
  } else if (event.has_message_refused()) {
    operation.Fail(std::make_exception_ptr(ApplicationError(FromProto(event.message_refused().failure()))));
  } else if (event.child_closed().outcome().has_failure()) {
    operation.Fail(ErrorOf(operation.name, event.child_closed(), operation.cancel_requested));
  } else {
    operation.Succeed(event.has_child_closed() ? event.child_closed().outcome().result()
                                               : event.activity_completed().result());
  }
  // Another workflow's failure does not fail this workflow, but is reported if nobody awaits it.
  const bool is_forgotten = operation.slot.use_count() == 1 && !operation.slot->observed;
  if (is_forgotten && operation.slot->error && operation.kind != OperationKind::kActivity &&
      !operation.cancel_requested)
    ReportDropped("a failure that nobody awaited: " + ToProto(operation.slot->error).message());
}

}  // namespace internal

using internal::OperationKind;
using internal::ToProto;

void WorkflowContext::ScheduleActivity(std::string_view type, Payload input, const ActivityOptions& options,
                                       std::shared_ptr<internal::Slot> slot, Decoder decode) {
  if (auto too_large = internal::CheckSize("its input", input)) {
    slot->Settle(
        std::make_exception_ptr(ActivityError(type, std::move(*too_large), RetryState::kNonRetryable)));
    runtime_.NoteFailure(slot);
    return;
  }
  pb::Event command;
  pb::ActivityScheduled& request = *command.mutable_activity_scheduled();
  request = ToProto(options);
  request.set_seq(runtime_.next_seq_);
  request.set_activity_type(ValidUtf8(type));
  *request.mutable_input() = ToProto(std::move(input));
  *request.mutable_headers() = ToProto(runtime_.HeadersFor(CallInfo::Kind::kActivity, type, ""));
  runtime_.CheckMayChange();
  request.set_occurrence(runtime_.CountCall(request));
  runtime_.StartOperation(std::move(command), {OperationKind::kActivity, std::move(slot), std::string(type),
                                               std::move(decode), options.on_cancel});
}

Future<void> WorkflowContext::Sleep(Duration duration) {
  pb::Event command;
  command.mutable_timer_started()->set_seq(runtime_.next_seq_);
  command.mutable_timer_started()->set_duration_ms(std::max(duration, Duration(1)).count());
  auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
  runtime_.StartOperation(std::move(command), {OperationKind::kTimer, slot});
  return Future<void>(std::move(slot));
}

std::string WorkflowContext::RequestChild(StartSpec spec, const ChildOptions& options,
                                          std::shared_ptr<internal::Slot> started,
                                          std::shared_ptr<internal::Slot> result, Decoder decode) {
  std::string id = spec.options.id.empty() ? std::format("{}-{}", Info().run_id, runtime_.next_seq_)
                                           : ValidUtf8(spec.options.id);
  if (spec.options.task_queue.empty()) spec.options.task_queue = Info().task_queue;
  Priority& priority = spec.options.priority;
  if (priority.level == 0) priority.level = Info().priority.level;
  if (priority.fairness_key.empty()) priority.fairness_key = Info().priority.fairness_key;
  internal::Runtime::Operation child{OperationKind::kChild, std::move(result), id,
                                     std::move(decode),     options.on_cancel, std::move(started)};
  if (auto too_large = internal::CheckSize("the child's input", spec.input)) {
    child.Fail(std::make_exception_ptr(ApplicationError(std::move(*too_large))));
    return id;
  }
  pb::Event command;
  pb::ChildRequested& request = *command.mutable_child_requested();
  request.set_seq(runtime_.next_seq_);
  request.set_workflow_id(id);
  *request.mutable_spec() = ToProto(spec);
  *request.mutable_spec()->mutable_headers() =
      ToProto(runtime_.HeadersFor(CallInfo::Kind::kStart, spec.type, id));
  request.set_parent_close(static_cast<pb::ChildRequested::ParentClose>(options.parent_close));
  runtime_.StartOperation(std::move(command), std::move(child));
  return id;
}

Future<void> WorkflowContext::SendSignal(const std::string& workflow_id, std::string_view name,
                                         Payload input) {
  auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
  if (auto too_large = internal::CheckSize("the signal", input)) {
    slot->Settle(std::make_exception_ptr(ApplicationError(std::move(*too_large))));
    return Future<void>(std::move(slot));
  }
  pb::Event command;
  pb::SignalSent& sent = *command.mutable_signal_sent();
  sent.set_seq(runtime_.next_seq_);
  sent.set_workflow_id(ValidUtf8(workflow_id));
  sent.mutable_signal()->set_name(ValidUtf8(name));
  *sent.mutable_signal()->mutable_input() = ToProto(std::move(input));
  *sent.mutable_signal()->mutable_headers() =
      ToProto(runtime_.HeadersFor(CallInfo::Kind::kSignal, name, workflow_id));
  runtime_.StartOperation(std::move(command), {OperationKind::kMessage, slot});
  return Future<void>(std::move(slot));
}

Future<void> WorkflowContext::Cancel(const std::string& workflow_id) {
  pb::Event command;
  command.mutable_cancel_sent()->set_seq(runtime_.next_seq_);
  command.mutable_cancel_sent()->set_workflow_id(ValidUtf8(workflow_id));
  auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
  runtime_.StartOperation(std::move(command), {OperationKind::kMessage, slot});
  return Future<void>(std::move(slot));
}

}  // namespace swarmflow
