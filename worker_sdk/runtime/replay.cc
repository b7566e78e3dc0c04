#include "worker_sdk/runtime/replay.h"

#include "common/text.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/client/event_json.h"

namespace swarmflow::internal {
namespace {

// What must stay the same about a command. Inputs, timeouts and lengths may change with the code.
std::string Signature(const pb::Event& command) {
  std::string type = EventType(command);
  const auto numbered = [&](const auto& body) { return std::format("{} #{}", type, body.seq()); };
  const auto named = [](const std::string& head, const std::string& name) {
    return std::format("{} ({})", head, name);
  };
  using enum pb::Event::KindCase;
  switch (command.kind_case()) {
    case kActivityScheduled:
      return named(numbered(command.activity_scheduled()), command.activity_scheduled().activity_type());
    case kActivityCancelRequested: return numbered(command.activity_cancel_requested());
    case kTimerStarted: return numbered(command.timer_started());
    case kTimerCanceled: return numbered(command.timer_canceled());
    case kChildRequested:
      return named(numbered(command.child_requested()), command.child_requested().spec().workflow_type() +
                                                            ", " + command.child_requested().workflow_id());
    case kChildCancelRequested: return numbered(command.child_cancel_requested());
    case kSignalSent: return named(numbered(command.signal_sent()), command.signal_sent().signal().name());
    case kCancelSent: return numbered(command.cancel_sent());
    case kUpdateAccepted: return named(type, command.update_accepted().update().name());
    case kUpdateCompleted: return named(type, command.update_completed().id());
    case kPatchMarked: return named(type, command.patch_marked().id());
    case kMemoUpdated: return named(type, command.memo_updated().key());
    case kAttributeUpdated: return named(type, command.attribute_updated().key());
    default: return type;
  }
}

// Tells two executions of one task apart. Workflow code is deterministic, but side effects and accepted
// updates bring outside values into it.
std::string Fingerprint(const pb::Event& command) {
  if (command.has_side_effect_recorded()) return command.side_effect_recorded().SerializeAsString();
  return command.has_update_accepted() ? command.update_accepted().SerializeAsString() : Signature(command);
}

const pb::Payload& InputOf(const pb::Event& command) {
  return command.has_child_requested() ? command.child_requested().spec().input()
                                       : command.activity_scheduled().input();
}

std::string CalleeOf(const pb::Event& command) {
  return command.has_child_requested() ? "child " + command.child_requested().spec().workflow_type()
                                       : "activity " + command.activity_scheduled().activity_type();
}

std::size_t HashOfInput(const pb::Event& command) {
  return std::hash<std::string>()(InputOf(command).data());
}

// Protobuf writes a map's entries in any order.
bool MayBeReordered(const pb::Payload& left, const pb::Payload& right) {
  const auto sorted = [](std::string bytes) {
    std::ranges::sort(bytes);
    return bytes;
  };
  return left.encoding() == pb::Payload::PROTOBUF && sorted(left.data()) == sorted(right.data());
}

std::string WithInput(const pb::Event& command) {
  const pb::Payload& input = InputOf(command);
  constexpr std::size_t kShown = 400;
  return std::format(
      "{} with input {}", Signature(command),
      Abbreviate(input.encoding() == pb::Payload::JSON ? input.data() : Printable(input.data()), kShown));
}

}  // namespace

bool Replayer::Feed(const pb::Event& event) {
  last_event_id_ = event.id();
  if (const pb::WorkflowStarted& started = event.workflow_started(); event.has_workflow_started())
    origin_ = {started.run_id(), FromMillis(event.time_ms()), Duration(started.spec().task_timeout_ms())};
  if (event.has_workflow_reset()) origin_.start_time = FromMillis(event.time_ms());
  sizes_.emplace_back(event.id(), sizes_.back().second + event.ByteSizeLong());
  if (history_) history_->push_back(event);
  if (WakesWorkflow(event)) unseen_.push_back(event);
  if (event.has_workflow_task_completed()) reading_.emplace(event);
  if (!reading_) return true;
  if (IsCommand(event)) reading_->commands.push_back(event);
  const pb::WorkflowTaskCompleted& completion = reading_->completion.workflow_task_completed();
  if (reading_->commands.size() < completion.command_count()) return true;

  if (history_ && migration_ == nullptr) CheckVersion(*reading_);
  bool same = true;
  if (const std::optional<LiveTask> live = std::exchange(live_, std::nullopt)) {
    same = live->through == completion.through_event_id() &&
           std::ranges::equal(live->commands, reading_->commands, {}, {}, Fingerprint);
  } else if (migration_ != nullptr) {
    std::erase_if(unseen_, [&](const pb::Event& each) { return each.id() <= completion.through_event_id(); });
  } else {
    Replay(*reading_);
  }
  reading_.reset();
  return same;
}

void Replayer::BeginTask(std::int64_t through, const std::vector<pb::Event>* recorded) {
  while (sizes_.size() > 1 && sizes_.front().first < through) sizes_.pop_front();
  const auto end = std::ranges::upper_bound(unseen_, through, {}, &pb::Event::id);
  const std::vector<pb::Event> events(std::move_iterator(unseen_.begin()), std::move_iterator(end));
  unseen_.erase(unseen_.begin(), end);
  runtime_.BeginTask({events, through, sizes_.front().second, recorded});
}

void Replayer::Replay(const RecordedTask& task) {
  BeginTask(task.completion.workflow_task_completed().through_event_id(), &task.commands);
  for (const pb::Event& command : task.commands) {
    if (command.has_update_accepted()) runtime_.Accept(command.update_accepted().update());
  }
  const std::vector<pb::Event> issued = runtime_.EndTask();

  auto next = issued.begin();
  for (const pb::Event& recorded : task.commands) {
    if (next != issued.end() && Signature(*next) == Signature(recorded)) {
      CompareInputs(recorded, *next++);
    } else if (!recorded.patch_marked().deprecated()) {
      Diverge(recorded.id(), Signature(recorded), next == issued.end() ? "nothing" : Signature(*next));
    }
  }
  if (next != issued.end()) Diverge(last_event_id_ + 1, "no further command", Signature(*next));
}

// An input may change, but calls that only trade their inputs would each get another's result.
void Replayer::CompareInputs(const pb::Event& recorded, const pb::Event& issued) {
  if (InputOf(issued).data() == InputOf(recorded).data() &&
      InputOf(issued).encoding() == InputOf(recorded).encoding())
    return;
  if (compare_inputs_)
    Diverge(recorded.id(), WithInput(recorded),
            WithInput(issued) + " (if that is meant, turn compare_inputs off)");
  // A later call with the recorded input must not get this one's idempotency key.
  if (recorded.has_activity_scheduled()) runtime_.CountCall(recorded.activity_scheduled());
  if (MayBeReordered(InputOf(recorded), InputOf(issued))) return;
  std::map<std::size_t, int>& balance = displaced_[CalleeOf(recorded)];
  for (const auto& [hash, change] : {std::pair(HashOfInput(recorded), 1), {HashOfInput(issued), -1}}) {
    balance[hash] += change;
    if (balance[hash] == 0) balance.erase(hash);
  }
  if (balance.empty())
    Diverge(recorded.id(), WithInput(recorded), WithInput(issued) + ", so its calls have changed places");
}

void Replayer::CheckVersion(const RecordedTask& first) {
  const auto function = functions_.find(history_->front().workflow_started().spec().workflow_type());
  if (function != functions_.end() && function->second.migrate &&
      !MarksPatch(&first.commands, function->second.version)) {
    migration_ = &function->second;
  } else {
    history_.reset();
  }
}

std::optional<Payload> Replayer::MigratedInput() const {
  if (migration_ == nullptr) return std::nullopt;
  std::vector<HistoryEvent> events;
  for (const pb::Event& event : *history_) events.push_back(FromProto(event));
  return migration_->migrate(events);
}

pb::WorkflowTaskResult Replayer::Migrate(const pb::WorkflowTask& task, const Payload& input) {
  pb::WorkflowTaskResult result;
  migrated_ = task.advance() || !task.updates().empty();
  if (migrated_) {
    pb::WorkflowContinuedAsNew& continued = *result.add_commands()->mutable_workflow_continued_as_new();
    *continued.mutable_input() = ToProto(input);
    for (const pb::Event& event : unseen_) {
      if (event.has_workflow_signaled()) *continued.add_unread_signals() = event.workflow_signaled();
    }
  }
  if (task.queries().empty()) return result;
  pb::Event started = history_->front();
  *started.mutable_workflow_started()->mutable_spec()->mutable_input() = ToProto(input);
  Runtime successor(functions_, runtime_.GetInterceptors());
  successor.BeginTask({.events = {&started, 1}, .history_length = 1});
  for (const pb::Query& query : task.queries()) *result.add_answers() = successor.Answer(query);
  return result;
}

pb::WorkflowTaskResult Replayer::RunLive(const pb::WorkflowTask& task) {
  if (const std::optional<Payload> input = MigratedInput()) return Migrate(task, *input);
  pb::WorkflowTaskResult result;
  if (task.advance() || !task.updates().empty()) {
    BeginTask(last_event_id_, nullptr);
    for (const pb::Update& update : task.updates()) {
      if (runtime_.Closed()) break;
      if (std::optional<pb::Failure> rejection = runtime_.Validate(update)) {
        (*result.mutable_rejections())[update.id()] = std::move(*rejection);
      } else {
        runtime_.Accept(update);
      }
    }
    for (pb::Event& command : runtime_.EndTask()) {
      // The second of two calls that have changed places may be new to history.
      const auto balance = displaced_.empty() ? displaced_.end() : displaced_.find(CalleeOf(command));
      if (balance != displaced_.end() && balance->second.contains(HashOfInput(command)) &&
          balance->second.at(HashOfInput(command)) > 0)
        Diverge(last_event_id_ + 1, "an earlier call with that input",
                WithInput(command) + " only now, so its calls have changed places");
      *result.add_commands() = std::move(command);
    }
  }
  if (task.advance() || !result.commands().empty()) {
    live_.emplace(last_event_id_,
                  result.commands() | std::views::transform(Fingerprint) | std::ranges::to<std::vector>());
  }
  for (const pb::Query& query : task.queries()) *result.add_answers() = runtime_.Answer(query);
  return result;
}

void Replayer::Diverge(std::int64_t event_id, std::string_view recorded, std::string_view issued) const {
  throw FailureError(
      {.type = "Nondeterminism",
       .message = std::format(
           "run {} diverged at event {}: history has {}, but the workflow issued {}; deploy the code that "
           "started this run, guard the change with Patched, or move clock, random and I/O calls into "
           "activities",
           runtime_.Info().run_id, event_id, recorded, issued)});
}

}  // namespace swarmflow::internal
