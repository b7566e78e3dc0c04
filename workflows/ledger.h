#pragma once

// The training workflow's bookkeeping: what is due, and what each outcome does to the state and to the
// progress that users see. Nothing here waits or schedules.

#include <expected>
#include <string>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/training/progress.h"
#include "workflows/decide.h"

namespace swarmflow::training {

class Ledger {
 public:
  Ledger(Config run_config, v1::TrainingState run_state, Progress run_progress)
      : config(std::move(run_config)), state(std::move(run_state)), progress(std::move(run_progress)) {}

  [[nodiscard]] bool Prepared() const { return state.run().has_data(); }
  [[nodiscard]] bool EvaluationDue() const;
  [[nodiscard]] bool CheckpointDue() const;
  // Whether the stages hold steps that no checkpoint has.
  [[nodiscard]] bool HasUnsavedSteps() const { return state.placed() && state.step() > CheckpointStep(); }
  [[nodiscard]] bool Finished() const { return progress.weights_sha256.has_value(); }
  [[nodiscard]] std::int64_t ValidationBatches() const;

  // Takes the decision, unless a recomputed loss differs from the recorded one.
  std::expected<void, std::string> RecordStep(const Verdict& verdict);
  void RecordEvaluation(const v1::EvaluateResult& result);

  // The folder for a checkpoint of this step. Until it is recorded whole, it is one to delete.
  std::string BeginCheckpoint();
  [[nodiscard]] std::string Log() const;
  void RecordCheckpoint(const v1::SealResult& sealed);
  void DiscardNewestCheckpoint();

  // Numbers a new placement. The stages stay as they are if they may still hold the current weights and
  // all their workers are there. Otherwise the run goes back to its newest checkpoint, or to step 0.
  void BeginPlacement(const std::vector<v1::StageWorker>& workers);
  // Whether these workers would make more stages than there are.
  [[nodiscard]] bool WouldSpread(const std::vector<v1::StageWorker>& workers) const;

  void RecordEvent(TimePoint now, std::string_view kind, const std::string& text);

  // Ends a span of time, which counts toward the speed if `counts`.
  void Mark(TimePoint now, bool counts);

  const Config config;
  v1::TrainingState state;
  Progress progress;

 private:
  [[nodiscard]] std::int64_t CheckpointStep() const;
  void RollBack();
  void SetStages(const std::vector<v1::StagePlan>& stages);
};

}  // namespace swarmflow::training
