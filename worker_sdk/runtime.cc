#include "worker_sdk/runtime.h"

#include <ranges>

#include "common/text.h"
#include "common/time.h"
#include "worker_sdk/convert.h"

namespace swarmflow::internal {
namespace {

template <class Map>
std::string NamesIn(const Map& map) {
  return map.empty() ? "none"
                     : Join(map | std::views::keys | std::ranges::to<std::vector<std::string>>(), ", ");
}

std::exception_ptr Canceled() { return std::make_exception_ptr(CanceledError()); }

std::exception_ptr ErrorOf(const std::string& activity_type, const pb::ActivityFailed& failed) {
  if (failed.failure().kind() == pb::Failure::CANCELED) return Canceled();
  return std::make_exception_ptr(ActivityError(activity_type, FromProto(failed.failure()),
                                               static_cast<RetryState>(failed.retry_state())));
}

}  // namespace

Runtime::~Runtime() {
  closed_ = true;
  // Newest first, since a spawned task may refer to the locals of the one that spawned it.
  while (!tasks_.empty()) std::ignore = tasks_.extract(std::prev(tasks_.end()));
}

std::vector<pb::Event> Runtime::Advance(std::span<const pb::Event> events) {
  // Signals come first, so that code which is about to close or to continue as new can see them all.
  for (const pb::Event& event : events) {
    if (event.has_workflow_signaled()) signals_.push_back(event.workflow_signaled());
  }
  // One event at a time: a cancellation then always finds the workflow waiting for something.
  for (const pb::Event& event : events) {
    now_ = FromMillis(event.time_ms());
    history_length_ = event.id();
    if (closed_) break;
    Deliver(event);
    RunUntilBlocked();
  }
  unsent_.clear();
  return std::exchange(commands_, {}) | std::views::as_rvalue | std::ranges::to<std::vector>();
}

void Runtime::Deliver(const pb::Event& event) {
  if (event.has_workflow_started()) {
    Begin(event.workflow_started());
  } else if (event.has_workflow_cancel_requested()) {
    CancelAll();
  } else if (event.has_timer_fired()) {
    EndOperation(event.timer_fired().seq(), [](Operation& timer) { timer.slot->Settle(); });
  } else if (event.has_activity_completed()) {
    EndOperation(event.activity_completed().seq(), [&](Operation& activity) {
      activity.decode(FromProto(event.activity_completed().result()));
      activity.slot->Settle();
    });
  } else if (event.has_activity_failed()) {
    EndOperation(event.activity_failed().seq(), [&](Operation& activity) {
      activity.slot->Settle(ErrorOf(activity.activity_type, event.activity_failed()));
    });
  }
}

void Runtime::Begin(const pb::WorkflowStarted& started) {
  workflow_type_ = started.workflow_type();
  info_.task_queue = started.task_queue();
  const auto function = functions_.find(workflow_type_);
  if (function == functions_.end()) {
    throw std::runtime_error(std::format("this worker has no workflow type '{}'; it has: {}", workflow_type_,
                                         NamesIn(functions_)));
  }
  Adopt(RunMain(function->second(context_, FromProto(started.input()))), std::make_shared<Slot>(&queue_));
}

Task<> Runtime::RunMain(Task<Payload> main) {
  pb::Event command;
  try {
    Payload result = co_await std::move(main);
    // A worker with corrected code can still complete the run.
    if (const auto too_large = CheckSize("the workflow's result", result))
      throw std::runtime_error(too_large->message);
    *command.mutable_workflow_completed()->mutable_result() = ToProto(std::move(result));
  } catch (const FailureError& error) {
    if (cancel_requested_ && error.GetFailure().kind == Failure::Kind::kCanceled) {
      command.mutable_workflow_canceled();
    } else {
      *command.mutable_workflow_failed()->mutable_failure() = ToProto(error.GetFailure());
    }
  }
  Issue(std::move(command));
}

// An operation that was canceled may still end afterwards, and nobody waits for it then.
void Runtime::EndOperation(std::uint32_t seq, const std::function<void(Operation&)>& settle) {
  if (auto node = operations_.extract(seq)) settle(node.mapped());
}

void Runtime::CancelAll() {
  cancel_requested_ = true;
  Slots waits;
  for (const auto& [seq, operation] : operations_) waits.push_back(operation.slot);
  for (const Condition& condition : conditions_) waits.push_back(condition.slot.lock());
  for (const std::shared_ptr<Slot>& slot : waits) {
    if (slot) slot->Cancel();
  }
}

void Runtime::RunUntilBlocked() {
  while (!closed_ && (!queue_.ready.empty() || SettleOneCondition())) {
    if (queue_.ready.empty()) continue;
    const std::coroutine_handle<> next = queue_.ready.front();
    queue_.ready.pop_front();
    next.resume();
    for (const std::uint64_t id : std::exchange(finished_tasks_, {})) tasks_.erase(id);
    if (bug_) std::rethrow_exception(bug_);
  }
}

// Only one, because the code that it wakes may make the next one false again.
bool Runtime::SettleOneCondition() {
  for (auto condition = conditions_.begin(); condition != conditions_.end();) {
    const std::shared_ptr<Slot> slot = condition->slot.lock();
    if (!slot || slot->Settled()) {
      condition = conditions_.erase(condition);
    } else if (condition->holds()) {
      slot->Settle();
      return true;
    } else {
      ++condition;
    }
  }
  return false;
}

void Runtime::Adopt(Task<> task, std::shared_ptr<Slot> slot) {
  CheckNotInQuery();
  if (closed_) return;
  const std::uint64_t id = ++tasks_made_;
  queue_.ready.push_back(
      tasks_.emplace(id, Supervise(id, std::move(task), std::move(slot))).first->second.Handle());
}

Task<> Runtime::Supervise(std::uint64_t id, Task<> task, std::shared_ptr<Slot> slot) {
  try {
    co_await std::move(task);
    slot->Settle();
  } catch (const FailureError&) {
    slot->Settle(std::current_exception());
  } catch (...) {
    bug_ = std::current_exception();  // It counts even if nobody awaits the task.
  }
  finished_tasks_.push_back(id);
}

void Runtime::StartOperation(pb::Event command, Operation operation) {
  Issue(std::move(command));
  if (closed_) return;
  const std::uint32_t seq = next_seq_++;
  unsent_[seq] = std::prev(commands_.end());
  operation.slot->on_cancel = [this, seq] { CancelOperation(seq); };
  operations_[seq] = std::move(operation);
}

void Runtime::CancelOperation(std::uint32_t seq) {
  CheckNotInQuery();
  if (closed_) return;
  const Operation& operation = operations_.at(seq);
  if (const auto unsent = unsent_.extract(seq)) {
    commands_.erase(unsent.mapped());
  } else {
    pb::Event command;
    if (operation.activity_type.empty()) {
      command.mutable_timer_canceled()->set_seq(seq);
    } else {
      command.mutable_activity_cancel_requested()->set_seq(seq);
    }
    Issue(std::move(command));
    if (operation.wait_for_cancellation) return;
  }
  EndOperation(seq, [](Operation& canceled) { canceled.slot->Settle(Canceled()); });
}

void Runtime::Issue(pb::Event command) {
  CheckNotInQuery();
  if (closed_) return;
  closed_ = IsClosingCommand(command);
  commands_.push_back(std::move(command));
}

void Runtime::CheckNotInQuery() const {
  if (in_query_) throw std::logic_error("a query handler may only read");
}

pb::QueryAnswer Runtime::Answer(const pb::Query& query) {
  pb::QueryAnswer answer;
  in_query_ = true;
  try {
    const auto handler = query_handlers_.find(query.name());
    if (handler == query_handlers_.end()) {
      throw std::runtime_error(
          std::format("the workflow has no query '{}'; it has: {}", query.name(), NamesIn(query_handlers_)));
    }
    Payload result = handler->second(FromProto(query.input()));
    if (const auto too_large = CheckSize("the query's answer", result)) throw FailureError(*too_large);
    *answer.mutable_result() = ToProto(std::move(result));
  } catch (...) {
    answer.set_error(ToProto(std::current_exception()).message());
  }
  in_query_ = false;
  return answer;
}

}  // namespace swarmflow::internal
