#pragma once

#include "swarmflow/workflow.h"
#include "training_sdk/contract.h"
#include "workflows/state/ledger.h"
#include "workflows/workers/worker_pool.h"

namespace swarmflow::training {

// What the training workflow's coroutines and handlers share.
struct Run : Ledger {
  Run(WorkflowContext& workflow, v1::TrainingState run_state, Progress run_progress)
      : Ledger(std::move(run_state), std::move(run_progress)), context(workflow) {}

  // Records the progress, with what the run waits for, if anything.
  void Publish(std::optional<std::string> message = std::nullopt) {
    progress.message = std::move(message);
    progress.excluded = roster.Excluded(context.Now());
    context.SetMemo(kProgressMemo, progress);
  }

  void Note(std::string_view kind, const std::string& text,
            const nlohmann::json& more = nlohmann::json::object()) {
    journal.AddEvent(context.Now(), state.step(), kind, text, more);
    context.SetMemo(kEventsMemo, journal.Recent());
  }

  // Without retries: a lease covers a dead worker, and a new placement any failure.
  template <class R, class Input>
  Future<R> Ask(SessionId worker, Activity<R(Input)> activity, const Input& input, Duration timeout = {}) {
    return context
        .Execute(activity, input,
                 {.start_to_close = timeout, .retry = {.maximum_attempts = 1}, .worker = worker})
        .Detach();
  }

  // Puts a line in a worker's log.
  Future<void> Tell(SessionId worker, const std::string& text) {
    v1::Notice notice;
    notice.set_text(text);
    return Ask(worker, kLogNotice, notice, std::chrono::seconds(5));
  }

  [[nodiscard]] Duration Stall() const { return std::chrono::seconds(config.placement.stall_seconds); }
  // The limit keeps histories quick to replay, and the database small.
  [[nodiscard]] bool HistoryIsLong() const { return !canceled && context.HistoryLength() >= 8000; }
  // Whether a worker waits to be released.
  [[nodiscard]] bool HasLeavers() const {
    return roster.Any(
        [](const WorkerPool::Entry& entry) { return entry.leaving() && entry.holds() && !entry.absent(); });
  }
  [[nodiscard]] bool Stopping() const { return canceled || !state.pause_reason().empty(); }

  WorkflowContext& context;
  WorkerPool roster{state};
  bool canceled = false;
  bool ending = false;
  bool step_under_way = false;
};

// A failure that the run recovers from.
class RecoverableFailure : public FailureError {
 public:
  explicit RecoverableFailure(Failure failure, SessionId at_worker = 0, Duration unnoticed_for = {})
      : FailureError(std::move(failure)), worker(at_worker), detecting(unnoticed_for) {}

  SessionId worker;
  Duration detecting;          // Since that worker's last sign of progress.
  bool in_background = false;  // Only a checkpoint has failed, and the stages know nothing of it.
};

// For an activity that failed there, with the worker's name in its message.
inline RecoverableFailure FailureAt(const v1::StageWorker& worker, const Failure& failure,
                                    Duration detecting = {}) {
  Failure cause = failure.cause ? *failure.cause : failure;
  cause.message = cause.kind == Failure::Kind::kWorkerLost
                      ? std::format("worker {} was lost", worker.name())
                      : std::format("worker {}: {}", worker.name(), cause.message);
  return RecoverableFailure(std::move(cause), worker.session(), detecting);
}

// More types of failure, which the workflow itself finds.
inline constexpr std::string_view kStalled = "Stalled";
inline constexpr std::string_view kWrongWeights = "WrongWeights";  // No copy of some layer can be trusted.
inline constexpr std::string_view kDoubtedStep = "DoubtedStep";

}  // namespace swarmflow::training
