#pragma once

// The training workflow's bookkeeping: what is due, and what each outcome does to the state and to the
// progress that users see. Nothing here waits or schedules.

#include <expected>
#include <string>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/training/progress.h"
#include "workflows/chart.h"
#include "workflows/decide.h"
#include "workflows/journal.h"

namespace swarmflow::training {

class Ledger {
 public:
  Ledger(v1::TrainingState run_state, Progress run_progress);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  [[nodiscard]] bool Prepared() const { return state.run().has_data(); }
  [[nodiscard]] bool Finished() const { return progress.weights_sha256.has_value() && !EvaluationDue(); }
  [[nodiscard]] bool EvaluationDue() const;
  [[nodiscard]] std::int64_t ValidationBatches() const;
  // `begun` is the step of a checkpoint that is being written.
  [[nodiscard]] bool CheckpointDue(TimePoint now, std::optional<std::int64_t> begun) const;
  // The newest version that the store has.
  [[nodiscard]] std::int64_t StoredStep() const;
  [[nodiscard]] bool HasUnsavedSteps() const { return state.step() > StoredStep(); }

  // Whether the store's newest checkpoint is one that the run has given up.
  [[nodiscard]] bool RollingBack() const;

  [[nodiscard]] v1::StageKey Key() const;
  [[nodiscard]] v1::WeightsId Weights() const;
  // The configuration with the operators' changes up to `step`.
  [[nodiscard]] Config ConfigAt(std::int64_t step) const;
  // Brings `config` up to date, after a change of step or of the amendments.
  void Reconfigure();

  void RecordPrepared(const v1::PrepareResult& prepared, TimePoint now);
  // Takes the decision, unless a recomputed loss differs from the recorded one.
  std::expected<void, std::string> RecordStep(const Verdict& verdict, TimePoint now);
  // Takes the next batches' sums.
  void RecordEvaluation(const std::vector<double>& loss_sums, TimePoint now);
  void RecordPlan(v1::Plan plan);

  // The folder for a checkpoint of this step. Until it is recorded whole, it is one to delete.
  std::string BeginCheckpoint(TimePoint now);
  void RecordCheckpoint(const v1::SealResult& sealed);
  void DiscardNewestCheckpoint();

  // Gives up the weights that the workers hold, for those of StoredStep.
  void GoBack();
  // Also gives up the steps after `step`, so that the run may take another course from there.
  void RollBackTo(std::int64_t step);

  // Ends a span of time, which counts toward the speed if `counts`.
  void Mark(TimePoint now, bool counts);

  v1::TrainingState state;
  Progress progress;
  Journal journal{*state.mutable_journal()};
  Chart chart{*state.mutable_chart()};
  Config config;  // At the current step.

 private:
  // Makes the newest checkpoint the best one, if a better step waits for it.
  void PromoteBest();

  const Config first_config_;
};

}  // namespace swarmflow::training
