#include "history/machine/commands.h"

#include "history/machine/activities.h"
#include "history/machine/lifecycle.h"
#include "history/machine/timers.h"
#include "history/machine/validate.h"

namespace swarmflow::history {
namespace {

// Follows what the commands so far would make of the run.
class CommandChecker {
 public:
  explicit CommandChecker(const Run& run)
      : last_seq_(run.last_seq), activities_(run.activities.size()), timers_(run.timers.size()), run_(run) {}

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
      case kMemoUpdated: return CheckMemo(command.memo_updated());
      case kWorkflowCompleted:
        return ValidatePayload("the workflow's result", command.workflow_completed().result());
      case kWorkflowContinuedAsNew:
        return ValidatePayload("the next run's input", command.workflow_continued_as_new().input());
      case kWorkflowFailed:
      case kWorkflowCanceled: return {};
      default:
        return Refuse(Code::kInvalidArgument, "the worker sent a command that this server does not know");
    }
  }

 private:
  Result<> CheckNew(Seq seq) {
    if (seq > std::exchange(last_seq_, seq)) return {};
    return Refuse(Code::kInvalidArgument, "activity or timer number {} is not above those already used", seq);
  }

  [[nodiscard]] Result<> CheckKnown(Seq seq) const {
    if (seq != kWorkflowTaskSeq && seq <= last_seq_) return {};
    return Refuse(Code::kInvalidArgument, "there is no activity or timer number {} to cancel", seq);
  }

  static Result<> CheckPending(std::string_view what, std::size_t count, std::size_t limit) {
    if (count <= limit) return {};
    return Refuse(Code::kInvalidArgument, "a run may have {} {} pending; wait for some before starting more",
                  limit, what);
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
  std::map<std::string_view, std::size_t> memo_sizes_;
  std::size_t memo_bytes_ = 0;
  bool closed_ = false;
  const Run& run_;
};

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
  for (pb::Event& command : commands) {
    if (command.has_workflow_failed()) {
      pb::Failure& failure = *command.mutable_workflow_failed()->mutable_failure();
      failure = BoundedFailure(std::move(failure));
    }
    if (command.has_activity_scheduled()) {
      ScheduleActivity(change, std::move(command));
    } else if (command.has_activity_cancel_requested()) {
      CancelActivity(change, std::move(command));
    } else if (command.has_timer_started() || command.has_timer_canceled()) {
      RecordTimerCommand(change, std::move(command));
    } else if (IsClosingCommand(command)) {
      CloseRun(change, std::move(command));
    } else {
      change.Record(std::move(command));
    }
  }
}

}  // namespace swarmflow::history
