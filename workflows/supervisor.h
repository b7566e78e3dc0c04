#pragma once

#include <functional>

#include "workflows/steps/stepper.h"

namespace swarmflow::training {

// Stands between the loop and everything that can go wrong. Before each piece of the loop's work it obeys
// operators, gets the layers onto workers, and brings the weights back to the loop's step. After a failure it
// does so again.
class Supervisor {
 public:
  // Begins to watch for workers and for operators' signals.
  explicit Supervisor(Run& run);

  // Repeats `work` until `done` holds. If the run is canceled meanwhile, it saves, ends the run and throws
  // CanceledError. If the run must continue as new, it does so and never returns.
  Task<> RetryUntil(std::function<bool()> done, std::function<Task<>()> work);
  // Writes the rest of the log, and lets the workers go.
  Task<> Complete();

  // Whether the loop has finished, and its last step is in a whole checkpoint.
  [[nodiscard]] bool Finished() const;
  [[nodiscard]] Stepper& Steps() { return stepper_; }

 private:
  enum class Outcome : std::uint8_t { kDone, kCanceled, kContinueAsNew };
  using MaybeTask = std::optional<Task<>>;

  Task<Outcome> RetryLoop(std::function<bool()> done, std::function<Task<>()> work);
  Task<> EndCheckpoint();
  Task<> Next(const std::function<Task<>()>& work);
  // Each gives the next thing to do of its kind, if there is one. They are asked in this order.
  MaybeTask ObeyOperators();
  MaybeTask LoadWeights();
  MaybeTask CatchUp();

  [[nodiscard]] bool SavesBeforeStopping() const;
  [[nodiscard]] std::vector<v1::StageWorker> FitWorkers() const;
  Task<> Attempt(Task<> task);
  Task<> Rest(Duration delay);
  Task<> BeginRollback();
  Task<> StayPaused();
  Task<> WriteLog();
  Task<> ServeLeaversBetweenCalls();
  Task<> End(v1::TrainingState::End end);
  void StopListening();

  Run& run_;
  WorkflowContext& context_;
  Checkpointer checkpointer_{run_};
  Placer placer_{run_, checkpointer_};
  Stepper stepper_{run_, checkpointer_, placer_};
  std::vector<Future<void>> listeners_;
  bool in_call_ = false;
  bool serving_leavers_ = false;
};

}  // namespace swarmflow::training
