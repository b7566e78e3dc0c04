#pragma once

// The training workflow's bookkeeping: what is due, and what each outcome does to the state and to the
// progress that users see. Nothing here waits or schedules.

#include <expected>
#include <string>
#include <vector>

#include "swarmflow/definitions.h"
#include "swarmflow/training/progress.h"
#include "workflows/checkpoints/catalog.h"
#include "workflows/reporting/chart.h"
#include "workflows/reporting/metrics_log.h"
#include "workflows/steps/step_result.h"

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
  // `begun` is the step of a checkpoint that is being written. `longest_gap` shortens the configured
  // interval.
  [[nodiscard]] bool CheckpointDue(TimePoint now, std::optional<std::int64_t> begun,
                                   Duration longest_gap) const;
  // Whether no step may be made until this one has been saved: it is the last, the best or a rollback's.
  [[nodiscard]] bool MustSave() const;
  // The checkpoint that the run would go back to, or null for what it began with; and its step.
  [[nodiscard]] const v1::CheckpointReference* Stored() const { return checkpoints.Newest(StepLimit()); }
  [[nodiscard]] std::int64_t StoredStep() const;
  [[nodiscard]] bool HasUnsavedSteps() const { return state.step() > StoredStep(); }

  [[nodiscard]] bool RollingBack() const { return state.has_rollback_target(); }
  // Checkpoints of later steps are only kept for undoing a rollback.
  [[nodiscard]] std::int64_t StepLimit() const { return RollingBack() ? state.rollback_target() : INT64_MAX; }

  [[nodiscard]] v1::StageKey Key() const;
  [[nodiscard]] v1::WeightsId Weights() const;
  // The configuration with the operators' changes up to `step`.
  [[nodiscard]] Config ConfigAt(std::int64_t step) const;
  // Brings `config` up to date, after a change of step or of the amendments.
  void Reconfigure();

  void RecordPrepared(const v1::PrepareResult& prepared, TimePoint now);
  // Takes the decision, unless a recomputed loss differs from the recorded one.
  std::expected<void, std::string> RecordStep(const StepDecision& decided, TimePoint now);
  // Takes the next batches' sums.
  void RecordEvaluation(const std::vector<double>& loss_sums, TimePoint now);
  void RecordValidationLoss(double loss, TimePoint now);
  void Relocate(const v1::Relocation& relocation);
  void RecordPlan(v1::Plan plan);

  // The folder for a checkpoint of this step. Until it is recorded whole, it is one to delete.
  std::string BeginCheckpoint(TimePoint now);
  void RecordCheckpoint(const v1::CommitCheckpointResult& committed, std::optional<double> validation_loss);
  [[nodiscard]] std::optional<double> ValidationLoss() const;

  // Gives up the weights that the workers hold, for those of StoredStep.
  void GoBack();
  // Goes back far enough to compute `step` again. Nothing is given up until that has been saved.
  void BeginRollback(std::int64_t step);
  // Gives up the steps after `step`, so that the run may take another course from there.
  void GiveUpStepsAfter(std::int64_t step);

  // Ends a span of time, which counts toward the speed if `counts`.
  void Mark(TimePoint now, bool counts);

  v1::TrainingState state;
  Progress progress;
  MetricsLog journal{*state.mutable_journal()};
  Chart chart{*state.mutable_chart()};
  CheckpointCatalog checkpoints{*state.mutable_checkpoints()};
  Config config;  // At the current step.

 private:
  void Prune();
  void ShowCheckpoints();

  Config first_config_;
};

}  // namespace swarmflow::training
