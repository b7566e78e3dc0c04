#include "history/machine/commands.h"

#include "history/machine/lifecycle.h"
#include "history/machine/operations/activities.h"
#include "history/machine/operations/messages.h"
#include "history/machine/operations/timers.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

// Validates commands in order, tracking the state that the earlier commands would leave the run in.
class CommandChecker {
 public:
  explicit CommandChecker(const Run& run)
      : last_seq_(run.last_seq),
        activities_(run.activities.size()),
        timers_(run.timers.size()),
        messages_(run.children.size() + run.messages.size()),
        attributes_(run.attributes.size() + run.typed_attributes.size()),
        run_(run) {}

  Result<> Check(const pb::Event& command) {
    if (closed_) return Refuse(Code::kInvalidArgument, "a command follows the one that closes the run");
    closed_ = IsClosingCommand(command);
    using enum pb::Event::KindCase;
    switch (command.kind_case()) {
      case kActivityScheduled:
        return FirstError({CheckNew(command.activity_scheduled().seq()),
                           CheckPending("activities", ++activities_, kMaxPendingActivities),
                           ValidateActivity(command.activity_scheduled())});
      case kTimerStarted:
        return FirstError({CheckNew(command.timer_started().seq()),
                           CheckPending("timers", ++timers_, kMaxPendingTimers),
                           ValidateTimer(command.timer_started())});
      case kActivityCancelRequested: return CheckKnown(command.activity_cancel_requested().seq());
      case kTimerCanceled:
        if (timers_ > 0 && run_.timers.contains(command.timer_canceled().seq())) --timers_;
        return CheckKnown(command.timer_canceled().seq());
      case kChildRequested:
        return FirstError(
            {CheckMessage(command.child_requested()), ValidateChild(command.child_requested())});
      case kChildCancelRequested: return CheckKnown(command.child_cancel_requested().seq());
      case kSignalSent:
        return FirstError(
            {CheckMessage(command.signal_sent()), ValidateSignal(command.signal_sent().signal())});
      case kCancelSent: return CheckMessage(command.cancel_sent());
      case kUpdateAccepted:
        return FirstError({ValidateUpdate(command.update_accepted().update()),
                           CheckUpdate(command.update_accepted().update().id(), /*running=*/false)});
      case kUpdateCompleted:
        return FirstError(
            {ValidatePayload("the update's result", command.update_completed().outcome().result()),
             CheckUpdate(command.update_completed().id(), /*running=*/true)});
      case kSideEffectRecorded:
        return ValidatePayload("the side effect", command.side_effect_recorded().value());
      case kPatchMarked: return ValidateName("the patch's id", command.patch_marked().id());
      case kAttributeUpdated: return CheckAttribute(command.attribute_updated());
      case kMemoUpdated: return CheckMemo(command.memo_updated());
      case kWorkflowCompleted:
        return ValidatePayload("the workflow's result", command.workflow_completed().result());
      case kWorkflowContinuedAsNew:
        return FirstError(
            {ValidatePayload("the next run's input", command.workflow_continued_as_new().input()),
             ValidateNameIfSet("the workflow type", command.workflow_continued_as_new().workflow_type()),
             ValidateNameIfSet("the task queue", command.workflow_continued_as_new().task_queue())});
      case kWorkflowFailed:
      case kWorkflowCanceled: return {};
      default:
        return Refuse(Code::kInvalidArgument, "the worker sent a command that this server does not know");
    }
  }

 private:
  Result<> CheckNew(Seq seq) {
    if (seq > std::exchange(last_seq_, seq) && seq != kRunSeq) return {};
    return Refuse(Code::kInvalidArgument, "command number {} is not above those already used", seq);
  }

  [[nodiscard]] Result<> CheckKnown(Seq seq) const {
    if (seq != kWorkflowTaskSeq && seq <= last_seq_) return {};
    return Refuse(Code::kInvalidArgument, "there is no command number {} to cancel", seq);
  }

  static Result<> CheckPending(std::string_view what, std::size_t count, std::size_t limit) {
    if (count <= limit) return {};
    return Refuse(Code::kInvalidArgument, "a run may have {} {} pending; wait for some before starting more",
                  limit, what);
  }

  template <class Command>
  Result<> CheckMessage(const Command& command) {
    return FirstError({CheckNew(command.seq()),
                       CheckPending("children and messages", ++messages_, kMaxPendingMessages),
                       ValidateWorkflowId(command.workflow_id())});
  }

  Result<> CheckUpdate(const std::string& id, bool running) {
    bool& is_running = updates_.try_emplace(id, run_.updates.contains(id)).first->second;
    if (std::exchange(is_running, !running) == running) return {};
    return Refuse(Code::kInvalidArgument, "an update must be accepted once, and then completed once");
  }

  Result<> CheckAttribute(const pb::AttributeUpdated& update) {
    const std::string& key = update.key();
    bool& is_set =
        attributes_set_.try_emplace(key, run_.attributes.contains(key) || run_.typed_attributes.contains(key))
            .first->second;
    if (std::exchange(is_set, update.has_typed_value() || !update.value().empty())) --attributes_;
    if (!is_set) return ValidateName("an attribute's key", key);
    return FirstError({update.has_typed_value() ? ValidateTypedAttribute(key, update.typed_value())
                                                : ValidateAttribute(key, update.value()),
                       ValidateAttributeCount(++attributes_)});
  }

  Result<> CheckMemo(const pb::MemoUpdated& update) {
    if (memo_sizes_.empty()) {
      for (const auto& [key, value] : run_.memo) SetMemoSize(key, value);
    }
    SetMemoSize(update.key(), update.value());
    return FirstError({ValidateName("a memo key", update.key()), ValidateSize("the memo", memo_bytes_)});
  }

  void SetMemoSize(std::string_view key, const pb::Payload& value) {
    const std::size_t size = key.size() + value.data().size();
    memo_bytes_ += size - std::exchange(memo_sizes_[key], size);
  }

  Seq last_seq_;
  std::size_t activities_;
  std::size_t timers_;
  std::size_t messages_;
  std::size_t attributes_;
  std::map<std::string_view, bool> attributes_set_;
  std::map<std::string_view, bool> updates_;
  std::map<std::string_view, std::size_t> memo_sizes_;
  std::size_t memo_bytes_ = 0;
  bool closed_ = false;
  const Run& run_;
};

void Bound(pb::Failure* failure) { *failure = BoundedFailure(std::move(*failure)); }

void RecordUpdateCommand(Transition& change, pb::Event command) {
  if (command.has_update_accepted()) {
    change.updates.push_back({command.update_accepted().update().id()});
  } else {
    pb::Outcome& outcome = *command.mutable_update_completed()->mutable_outcome();
    if (!outcome.has_result()) Bound(outcome.mutable_failure());
    change.updates.push_back({command.update_completed().id(), outcome});
  }
  change.Record(std::move(command));
}

void RecordCommand(Transition& change, pb::Event command) {
  using enum pb::Event::KindCase;
  switch (command.kind_case()) {
    case kActivityScheduled: ScheduleActivity(change, std::move(command)); break;
    case kActivityCancelRequested: CancelActivity(change, std::move(command)); break;
    case kTimerStarted:
    case kTimerCanceled: RecordTimerCommand(change, std::move(command)); break;
    case kChildRequested:
    case kChildCancelRequested:
    case kSignalSent:
    case kCancelSent: RecordMessageCommand(change, std::move(command)); break;
    case kUpdateAccepted:
    case kUpdateCompleted: RecordUpdateCommand(change, std::move(command)); break;
    case kWorkflowFailed: Bound(command.mutable_workflow_failed()->mutable_failure()); [[fallthrough]];
    case kWorkflowCompleted:
    case kWorkflowCanceled:
    case kWorkflowContinuedAsNew: CloseRun(change, std::move(command)); break;
    default: change.Record(std::move(command));
  }
}

}  // namespace

Result<> ValidateCommands(const Run& run, const Commands& commands) {
  CommandChecker checker(run);
  std::size_t bytes = 0;
  for (const pb::Event& command : commands) {
    if (Result<> valid = checker.Check(command); !valid) return valid;
    bytes += command.ByteSizeLong();
  }
  // A full history still has room to close.
  if (commands.empty() || IsClosingCommand(*commands.rbegin())) return {};
  return CheckHistoryRoom(run, commands.size(), bytes);
}

void RecordCommands(Transition& change, Commands commands) {
  for (pb::Event& command : commands) RecordCommand(change, std::move(command));
}

}  // namespace swarmflow::history
