#include "worker_sdk/runtime/runtime.h"

#include <absl/strings/str_join.h>

#include <ranges>

#include "common/text.h"
#include "common/time.h"
#include "swarmflow/client.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {
namespace {

template <class Map>
std::string NamesIn(const Map& map) {
  return map.empty()
             ? "none"
             : absl::StrJoin(map | std::views::keys | std::ranges::to<std::vector<std::string>>(), ", ");
}

}  // namespace

Runtime::~Runtime() {
  closed_ = evicting_ = true;
  // Newest first, since a spawned task may refer to the locals of the one that spawned it.
  while (!tasks_.empty()) std::ignore = tasks_.extract(std::prev(tasks_.end()));
}

template <class Message>
void Runtime::ShowToInterceptors(CallInfo::Kind kind, const Message& message) const {
  for (const std::shared_ptr<Interceptor>& each : interceptors_)
    each->OnWorkflowMessage(info_, {kind, message.name(), info_.workflow_id, FromProto(message.headers())});
}

void Runtime::BeginTask(const TaskView& task) {
  if (task_.history_length == 0) first_task_size_ = {task.history_length, task.history_bytes};
  const Entry entry(this);
  task_ = task;
  marked_strict_ = false;
  next_recorded_ = 0;
  // Signals come first, so that code which is about to close or to continue as new can see them all.
  for (const pb::Event& event : task.events) {
    if (event.has_workflow_signaled()) signals_.push_back(event.workflow_signaled());
    // Take the run id first, so that code which a reset runs again does not generate the old run's ids, even
    // before the WorkflowReset event is delivered.
    if (event.has_workflow_started()) NameRun(event.workflow_started().run_id());
    if (event.has_workflow_reset()) NameRun(event.workflow_reset().run_id());
  }
  for (const pb::Event& event : task.events) {
    if (closed_) break;
    now_ = std::max(now_, FromMillis(event.time_ms()));
    if (event.has_workflow_signaled() && task.recorded == nullptr)
      ShowToInterceptors(CallInfo::Kind::kSignal, event.workflow_signaled());
    Deliver(event);
    RunUntilBlocked();
    TryToComplete();
  }
}

std::vector<pb::Event> Runtime::EndTask() {
  ReportUnawaitedFailures();
  task_.events = {};
  task_.recorded = nullptr;
  unsent_.clear();
  return std::exchange(commands_, {}) | std::views::as_rvalue | std::ranges::to<std::vector>();
}

void Runtime::Deliver(const pb::Event& event) {
  if (event.has_workflow_started()) {
    Begin(event.workflow_started());
  } else if (event.has_workflow_cancel_requested()) {
    root_->Cancel();
  } else {
    SettleOperation(event);
  }
}

void Runtime::NameRun(const std::string& run_id) {
  info_.run_id = run_id;
  random_state_ = 0xcbf29ce484222325;  // FNV-1a
  for (const char byte : run_id)
    random_state_ = (random_state_ ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
}

void Runtime::Begin(const pb::WorkflowStarted& started) {
  info_.workflow_id = started.workflow_id();
  info_.workflow_type = started.spec().workflow_type();
  info_.task_queue = started.spec().task_queue();
  info_.parent_id = started.parent().workflow_id();
  info_.attempt = started.attempt();
  info_.scheduled_time = started.spec().scheduled_time_ms() == 0
                             ? std::nullopt
                             : std::optional(FromMillis(started.spec().scheduled_time_ms()));
  info_.priority = {started.spec().priority().level(), started.spec().priority().fairness_key()};
  info_.headers = FromProto(started.spec().headers());
  if (started.has_last_failure()) info_.last_failure = FromProto(started.last_failure());
  // A cancellation in the same task has cut the delay short.
  if (std::ranges::none_of(task_.events, &pb::Event::has_workflow_cancel_requested))
    now_ += Duration(started.spec().start_delay_ms());

  const auto function = functions_.find(info_.workflow_type);
  if (function == functions_.end()) {
    throw std::runtime_error(std::format("this worker has no workflow type '{}'; it has: {}",
                                         info_.workflow_type, NamesIn(functions_)));
  }
  if (const auto dropped = started.spec().memo().find(kDroppedMemo); dropped != started.spec().memo().end())
    dropped_ = DroppedIn(FromProto(dropped->second));
  if (const std::string& version = function->second.version; !version.empty())
    Issue(PatchCommand(version, /*deprecated=*/false));
  queue_.scope = root_;  // A function that is not a coroutine runs at once.
  try {
    Adopt(RunMain(function->second.run(context_, FromProto(started.spec().input()))),
          std::make_shared<Slot>(&queue_), root_.get());
  } catch (const DecodeError& error) {
    throw DecodeError(
        std::format("the input does not fit workflow {} ({}); correct the code, or terminate the run and "
                    "start it with other input",
                    info_.workflow_type, error.what()));
  }
}

Task<> Runtime::RunMain(Task<Payload> main) {
  pb::Event command;
  try {
    Payload result = co_await std::move(main);
    // A worker with corrected code can still complete the run.
    if (const auto too_large = CheckSize("the workflow's result", result))
      throw std::runtime_error(too_large->message);
    *command.mutable_workflow_completed()->mutable_result() = ToProto(std::move(result));
    Complete(std::move(command));
    co_return;
  } catch (const FailureError& error) {
    if (root_->Settled() && error.GetFailure().kind == Failure::Kind::kCanceled) {
      command.mutable_workflow_canceled();
    } else {
      *command.mutable_workflow_failed()->mutable_failure() = ToProto(error.GetFailure());
    }
  }
  Issue(std::move(command));
}

std::optional<pb::Failure> Runtime::Validate(const pb::Update& update) {
  if (completion_)
    return MakeFailure(pb::Failure::APPLICATION, "Ending",
                       "the workflow has returned, and waits for its last activities");
  const auto handler = update_handlers_.find(update.name());
  if (handler == update_handlers_.end()) {
    return MakeFailure(pb::Failure::APPLICATION, "UnknownUpdate",
                       std::format("the workflow has no update '{}'; it has: {}", update.name(),
                                   ValidUtf8(NamesIn(update_handlers_))));
  }
  try {
    ShowToInterceptors(CallInfo::Kind::kUpdate, update);
    ReadOnly([&] { handler->second.validate(FromProto(update.input())); });
    return std::nullopt;
  } catch (...) {
    return ToProto(std::current_exception());
  }
}

void Runtime::Accept(const pb::Update& update) {
  const auto handler = update_handlers_.find(update.name());
  if (closed_ || handler == update_handlers_.end())
    return;  // Only in a replay, which will find the command missing.
  const Entry entry(this);
  now_ = std::max(now_, FromMillis(update.time_ms()));
  pb::Event command;
  *command.mutable_update_accepted()->mutable_update() = update;
  Issue(std::move(command));
  ++updates_running_;
  queue_.scope = root_;
  Adopt(RunUpdate(update.id(), handler->second.run(FromProto(update.input()))),
        std::make_shared<Slot>(&queue_), root_.get());
  RunUntilBlocked();
}

Task<> Runtime::RunUpdate(std::string id, Task<Payload> handler) {
  pb::Event command;
  command.mutable_update_completed()->set_id(id);
  pb::Outcome& outcome = *command.mutable_update_completed()->mutable_outcome();
  try {
    Payload result = co_await std::move(handler);
    if (auto too_large = CheckSize("the update's result", result)) throw FailureError(std::move(*too_large));
    *outcome.mutable_result() = ToProto(std::move(result));
  } catch (const FailureError& error) {
    *outcome.mutable_failure() = ToProto(error.GetFailure());
  } catch (const EncodeError& error) {
    *outcome.mutable_failure() = ToProto(UnencodableResult(error));
  }
  --updates_running_;
  Issue(std::move(command));
}

void Runtime::RunUntilBlocked() {
  while (!closed_ && !completion_ && (!queue_.ready.empty() || SettleOneCondition())) {
    if (queue_.ready.empty()) continue;
    const std::coroutine_handle<> next = queue_.ready.front().handle;
    queue_.scope = std::move(queue_.ready.front().scope);
    queue_.ready.pop_front();
    next.resume();
    for (const std::uint64_t id : std::exchange(finished_tasks_, {})) tasks_.erase(id);
    if (bug_) std::rethrow_exception(bug_);
  }
}

// Settles only one condition, because the code that it wakes may make the next condition false again.
bool Runtime::SettleOneCondition() {
  for (auto condition = conditions_.begin(); condition != conditions_.end();) {
    const std::shared_ptr<Slot> slot = condition->slot.lock();
    if (!slot || slot->Settled()) {
      condition = conditions_.erase(condition);
      continue;
    }
    queue_.scope = slot->scope;
    if ((condition++)->holds()) {
      slot->Settle();
      return true;
    }
  }
  return false;
}

void Runtime::Adopt(Task<> task, std::shared_ptr<Slot> slot, Scope* parent) {
  CheckMayChange();
  if (closed_) return;
  auto scope = std::make_shared<Scope>(&queue_);
  if (parent != nullptr) parent->Add(scope);
  slot->on_cancel = [scope] { scope->Cancel(); };
  slot->task_scope = scope;
  const std::uint64_t id = ++tasks_made_;
  const Task<>& supervised =
      tasks_.emplace(id, Supervise(id, std::move(task), std::move(slot))).first->second;
  queue_.ready.push_back({supervised.Handle(), std::move(scope)});
}

Task<> Runtime::Supervise(std::uint64_t id, Task<> task, std::shared_ptr<Slot> slot) {
  try {
    co_await std::move(task);
    slot->Settle();
  } catch (const FailureError&) {
    slot->Settle(std::current_exception());
    NoteFailure(slot);
  } catch (...) {
    bug_ = std::current_exception();  // A bug fails the workflow task even if nobody awaits this task.
  }
  finished_tasks_.push_back(id);
}

void Runtime::Issue(pb::Event command) {
  CheckMayChange();
  if (closed_) return;
  closed_ = IsClosingCommand(command);
  commands_.push_back(std::move(command));
}

void Runtime::ReadOnly(const std::function<void()>& read) {
  const std::shared_ptr<void> restore(
      nullptr, [this, before = std::exchange(queue_.read_only, true)](void*) { queue_.read_only = before; });
  read();
}

void Runtime::CheckMayChange() const {
  if (queue_.read_only)
    throw std::logic_error("a query, a validator or a side effect may only read the workflow's state");
}

std::vector<std::string> Runtime::Waits() const {
  constexpr std::size_t kMaxWaits = 100;
  std::vector<std::string> waits;
  // List the unread signals, since one may be a misspelling of the signal that is waited for.
  std::set<std::string> unread;
  for (const pb::WorkflowSignaled& signal : signals_ | std::views::take(kMaxWaits))
    unread.insert(signal.name());
  for (auto [weak, what] : waits_) {
    const std::shared_ptr<Slot> slot = weak.lock();
    if (closed_ || completion_ || !slot || slot->Settled() || waits.size() == kMaxWaits) continue;
    if (what.starts_with("signal") && !unread.empty())
      what += std::format(", and has not read '{}'", absl::StrJoin(unread, "', '"));
    if (!std::ranges::contains(waits, what)) waits.push_back(std::move(what));
  }
  return waits;
}

pb::QueryAnswer Runtime::Answer(const pb::Query& query) {
  pb::QueryAnswer answer;
  try {
    ShowToInterceptors(CallInfo::Kind::kQuery, query);
    Payload result;
    if (const auto handler = query_handlers_.find(query.name()); handler != query_handlers_.end()) {
      ReadOnly([&] { result = handler->second(FromProto(query.input())); });
    } else if (query.name() == kWaits.name) {
      result = Encode(Waits());
    } else {
      throw std::runtime_error(
          std::format("the workflow has no query '{}'; it has: {}", query.name(), NamesIn(query_handlers_)));
    }
    if (const auto too_large = CheckSize("the query's answer", result)) throw FailureError(*too_large);
    *answer.mutable_result() = ToProto(std::move(result));
  } catch (...) {
    answer.set_error(ToProto(std::current_exception()).message());
  }
  return answer;
}

}  // namespace swarmflow::internal
