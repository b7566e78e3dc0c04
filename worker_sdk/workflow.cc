#include "swarmflow/workflow.h"

#include <algorithm>

#include "common/log.h"
#include "common/text.h"
#include "worker_sdk/convert.h"
#include "worker_sdk/runtime.h"

namespace swarmflow {

using internal::ToProto;

const WorkflowInfo& WorkflowContext::Info() const { return runtime_.info_; }
TimePoint WorkflowContext::Now() const { return runtime_.now_; }
std::int64_t WorkflowContext::HistoryLength() const { return runtime_.history_length_; }
internal::RunQueue* WorkflowContext::Queue() { return &runtime_.queue_; }

void WorkflowContext::ScheduleActivity(std::string_view type, Payload input, const ActivityOptions& options,
                                       std::shared_ptr<internal::Slot> slot, Decoder decode) {
  if (auto too_large = internal::CheckSize("its input", input)) {
    slot->Settle(
        std::make_exception_ptr(ActivityError(type, std::move(*too_large), RetryState::kNonRetryable)));
    return;
  }
  pb::Event command;
  pb::ActivityScheduled& request = *command.mutable_activity_scheduled();
  request = ToProto(options);
  request.set_seq(runtime_.next_seq_);
  request.set_activity_type(ValidUtf8(type));
  *request.mutable_input() = ToProto(std::move(input));
  runtime_.StartOperation(std::move(command), {.slot = std::move(slot),
                                               .activity_type = std::string(type),
                                               .decode = std::move(decode),
                                               .wait_for_cancellation = options.wait_for_cancellation});
}

Future<void> WorkflowContext::Sleep(Duration duration) {
  pb::Event command;
  command.mutable_timer_started()->set_seq(runtime_.next_seq_);
  command.mutable_timer_started()->set_duration_ms(std::max(duration, Duration(1)).count());
  auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
  runtime_.StartOperation(std::move(command), {.slot = slot});
  return Future<void>(std::move(slot));
}

Future<void> WorkflowContext::Until(std::function<bool()> condition) {
  auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
  if (condition()) {
    slot->Settle();
  } else {
    slot->on_cancel = [&self = *slot] { self.Settle(std::make_exception_ptr(CanceledError())); };
    runtime_.conditions_.push_back({slot, std::move(condition)});
  }
  return Future<void>(std::move(slot));
}

void WorkflowContext::Adopt(Task<> task, std::shared_ptr<internal::Slot> slot) {
  runtime_.Adopt(std::move(task), std::move(slot));
}

void WorkflowContext::TakeSignal(std::string_view name, const Decoder& decode) {
  runtime_.CheckNotInQuery();
  std::list<pb::WorkflowSignaled>& signals = runtime_.signals_;
  while (true) {
    const auto found =
        std::ranges::find_if(signals, [&](const auto& signal) { return signal.name() == name; });
    if (found == signals.end()) return;
    const Payload input = internal::FromProto(found->input());
    signals.erase(found);
    try {
      decode(input);
      return;
    } catch (const DecodeError& error) {
      // Failing the task instead would let any sender stop the run for good.
      Log().warn("workflow {} drops a signal '{}': {}", Info().workflow_id, name, error.what());
    }
  }
}

Future<void> WorkflowContext::UntilSignal(std::string_view name) {
  return Until([&signals = runtime_.signals_, name = std::string(name)] {
    return std::ranges::any_of(signals, [&](const auto& signal) { return signal.name() == name; });
  });
}

void WorkflowContext::SetQueryHandler(std::string_view name, std::function<Payload(const Payload&)> handler) {
  runtime_.query_handlers_[std::string(name)] = std::move(handler);
}

void WorkflowContext::SetMemoPayload(std::string_view key, Payload value) {
  if (auto too_large = internal::CheckSize("the memo", value)) throw std::length_error(too_large->message);
  pb::Event command;
  command.mutable_memo_updated()->set_key(ValidUtf8(key));
  *command.mutable_memo_updated()->mutable_value() = ToProto(std::move(value));
  runtime_.Issue(std::move(command));
}

Future<void> WorkflowContext::Continue(std::string_view type, Payload input, const ContinueOptions& options) {
  if (type != runtime_.workflow_type_) {
    throw std::logic_error(std::format("workflow {} cannot continue as {}", runtime_.workflow_type_, type));
  }
  if (auto too_large = internal::CheckSize("the next run's input", input))
    throw std::length_error(too_large->message);
  pb::Event command;
  pb::WorkflowContinuedAsNew& continued = *command.mutable_workflow_continued_as_new();
  *continued.mutable_input() = ToProto(std::move(input));
  continued.set_discard_history(options.discard_history);
  continued.mutable_unread_signals()->Add(runtime_.signals_.begin(), runtime_.signals_.end());
  runtime_.Issue(std::move(command));
  return Future<void>(std::make_shared<internal::ValueSlot<void>>(Queue()));
}

}  // namespace swarmflow
