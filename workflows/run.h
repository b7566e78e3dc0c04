#pragma once

#include "swarmflow/workflow.h"
#include "training_sdk/contract.h"
#include "workflows/state/run_state.h"

namespace swarmflow::training {

// A run that is held up for longer says what it waits for.
inline constexpr Duration kLeastExplainedWait = std::chrono::seconds(3);
// This timeout is only for a store that hangs, because a lease covers a dead worker.
inline constexpr Duration kStorePatience = std::chrono::hours(1);

// A run's state, joined to its workflow: the ways to ask workers for something, and to tell users.
class Run : public RunState {
 public:
  Run(WorkflowContext& workflow, v1::TrainingState state) : RunState(std::move(state)), context(workflow) {}

  [[nodiscard]] TimePoint Now() const { return context.Now(); }

  // Sends an activity to one worker. It has no retries, because a lease covers a dead worker and a new
  // placement covers any failure.
  template <class R, class Input>
  Future<R> Ask(SessionId worker, Activity<R(Input)> activity, const Input& input, Duration timeout = {}) {
    const ActivityOptions options{.start_to_close = timeout,
                                  .retry = {.maximum_attempts = 1},
                                  .task_queue = settings.TaskQueue(),
                                  .worker = worker};
    return context.Execute(activity, input, options).Detach();
  }
  // Puts a line in a worker's log.
  Future<void> Tell(SessionId worker, const std::string& text);

  // Records the progress in the memo, with what the run is waiting for, if anything. Republish keeps that
  // text.
  void Publish(std::optional<std::string> waiting_for = std::nullopt);
  void Republish() { Publish(waiting_for_); }
  [[nodiscard]] Progress GetProgress() const;
  [[nodiscard]] nlohmann::json Curves() const;
  // Adds to the events that `swarmctl train events` shows.
  void Note(std::string_view kind, const std::string& text,
            const nlohmann::json& more = nlohmann::json::object());

  [[nodiscard]] Duration Stall() const { return std::chrono::seconds(GetConfig().placement.stall_seconds); }
  // The limit keeps histories quick to replay, and the database small.
  [[nodiscard]] bool HistoryIsLong() const { return !canceled && context.HistoryLength() >= 8000; }
  [[nodiscard]] bool Stopping() const { return canceled || pause.Requested(); }
  // Whether the step after the furthest is being computed, or has been and waits for the loop's decision.
  [[nodiscard]] bool NewStepBegun() const {
    return computing_new_step || iteration.HasGradientsOf(weights.FurthestStep());
  }

  WorkflowContext& context;
  // These are not carried over when the run continues as new.
  bool canceled = false;
  bool computing_new_step = false;
  bool looks_for_workers = false;  // A placement has asked for a fresh list of them.
  bool finishing = false;          // The loop has called Finish.
  bool restart_loop = false;       // What the loop is waiting for no longer applies.
  bool closing = false;            // The run takes no more requests.

 private:
  void PublishStatus(const Progress& progress);
  void PublishCurves(const Progress& progress);

  std::optional<std::string> waiting_for_;
  // What this history has last recorded.
  std::optional<std::string_view> published_status_;
  nlohmann::json published_curves_;
};

}  // namespace swarmflow::training
