#include "swarmflow/workflow.h"

#include <algorithm>

#include "common/text.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/runtime/runtime.h"

namespace swarmflow {

using internal::ToProto;

const WorkflowInfo& WorkflowContext::Info() const { return runtime_.info_; }
internal::RunQueue* WorkflowContext::Queue() { return &runtime_.queue_; }
bool WorkflowContext::Canceled() const { return runtime_.queue_.scope->Settled(); }

void WorkflowContext::Adopt(Task<> task, std::shared_ptr<internal::Slot> slot, bool shielded) {
  runtime_.Adopt(std::move(task), std::move(slot), shielded ? nullptr : runtime_.queue_.scope.get());
}

Future<void> WorkflowContext::NewWait(std::string_view what) {
  runtime_.CheckMayChange();
  auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
  slot->on_cancel = [&self = *slot] { self.Settle(internal::Canceled()); };
  runtime_.queue_.scope->Add(slot);
  auto& waits = runtime_.waits_;
  if (waits.size() == waits.capacity()) {
    std::erase_if(waits, [](const auto& wait) { return wait.first.expired(); });
    waits.reserve(2 * waits.size());
  }
  waits.emplace_back(slot, ValidUtf8(what));
  return Future<void>(std::move(slot));
}

Future<void> WorkflowContext::WaitFor(std::string_view what, std::function<bool()> condition) {
  if (condition()) {
    auto slot = std::make_shared<internal::ValueSlot<void>>(Queue());
    slot->Settle();
    return Future<void>(std::move(slot));
  }
  Future<void> wait = NewWait(what);
  runtime_.conditions_.push_back({wait.SharedSlot(), std::move(condition)});
  return wait;
}

Future<void> WorkflowContext::Until(std::function<bool()> condition, std::source_location where) {
  const std::string_view file = where.file_name();
  return WaitFor(std::format("the condition at {}:{}", file.substr(file.rfind('/') + 1), where.line()),
                 std::move(condition));
}

Task<bool> WorkflowContext::Until(std::function<bool()> condition, Duration timeout,
                                  std::source_location where) {
  const Future<void> met = Until(std::move(condition), where);
  const Future<void> timer = Sleep(timeout);
  const bool in_time = co_await WhenAny(met, timer) == 0;
  timer.Cancel();
  (in_time ? met : timer).Get();  // Throws if it was canceled.
  co_return in_time;
}

Future<void> WorkflowContext::HandlersFinished() {
  return WaitFor("its updates' handlers to finish", [this] { return runtime_.updates_running_ == 0; });
}

void WorkflowContext::TakeSignal(std::string_view name, const Decoder& decode) {
  runtime_.CheckMayChange();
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
      runtime_.ReportDropped(std::format("signal '{}': {}", name, error.what()));
    }
  }
}

Future<void> WorkflowContext::UntilSignal(std::string_view name) {
  return WaitFor(std::format("signal '{}'", name), [&signals = runtime_.signals_, name = std::string(name)] {
    return std::ranges::any_of(signals, [&](const auto& signal) { return signal.name() == name; });
  });
}

void WorkflowContext::SetQueryHandler(std::string_view name, std::function<Payload(const Payload&)> handler) {
  runtime_.query_handlers_[std::string(name)] = std::move(handler);
}

void WorkflowContext::SetUpdateHandler(std::string_view name, internal::UpdateHandler handler) {
  runtime_.update_handlers_[std::string(name)] = std::move(handler);
}

void WorkflowContext::SetAttribute(std::string_view key, std::string_view value) {
  pb::Event command;
  command.mutable_attribute_updated()->set_key(ValidUtf8(key));
  command.mutable_attribute_updated()->set_value(ValidUtf8(value));
  runtime_.Issue(std::move(command));
}

void WorkflowContext::SetTypedAttribute(std::string_view key, const TypedValue& value) {
  pb::Event command;
  command.mutable_attribute_updated()->set_key(ValidUtf8(key));
  *command.mutable_attribute_updated()->mutable_typed_value() = ToProto(value);
  runtime_.Issue(std::move(command));
}

void WorkflowContext::SetMemoPayload(std::string_view key, Payload value) {
  if (auto too_large = internal::CheckSize("the memo", value)) throw std::length_error(too_large->message);
  pb::Event command;
  command.mutable_memo_updated()->set_key(ValidUtf8(key));
  *command.mutable_memo_updated()->mutable_value() = ToProto(std::move(value));
  runtime_.Issue(std::move(command));
}

void WorkflowContext::ForbidReset(const std::string& reason) { SetMemo(kNoResetMemo, Bytes{reason}); }

void WorkflowContext::Continue(std::string_view type, Payload input, const ContinueOptions& options) {
  if (auto too_large = internal::CheckSize("the next run's input", input))
    throw std::length_error(too_large->message);
  pb::Event command;
  pb::WorkflowContinuedAsNew& continued = *command.mutable_workflow_continued_as_new();
  *continued.mutable_input() = ToProto(std::move(input));
  if (type != Info().workflow_type) continued.set_workflow_type(ValidUtf8(type));
  continued.set_task_queue(ValidUtf8(options.task_queue));
  continued.set_discard_history(options.discard_history);
  runtime_.CheckMayChange();
  runtime_.Complete(std::move(command));
}

}  // namespace swarmflow
