#pragma once

#include <set>
#include "workflows/checkpoints/catalog.h"
#include "workflows/checkpoints/schedule.h"
#include "workflows/operator/pause.h"
#include "workflows/operator/rollback.h"
#include "workflows/placement/placement.h"
#include "workflows/recovery/recovery_log.h"
#include "workflows/reporting/chart.h"
#include "workflows/reporting/metrics_log.h"
#include "workflows/reporting/throughput.h"
#include "workflows/state/settings.h"
#include "workflows/steps/iteration.h"
#include "workflows/steps/recipes.h"
#include "workflows/steps/validation.h"
#include "workflows/steps/weights.h"
#include "workflows/workers/links.h"
#include "workflows/workers/worker_pool.h"

namespace swarmflow::training {

// All that a run carries over when it continues as new. Each part owns one message of TrainingState, and the
// methods here are the questions and changes that concern several parts. Nothing here waits or schedules.
//
// There are three steps. weights.FurthestStep() counts those that the loop has decided. weights.Step() counts
// those that the workers hold, which is fewer while lost ones are computed again. iteration.Step() is the one
// that the loop sees, which is one fewer while it repeats an iteration after continuing as new.
class RunState {
  v1::TrainingState state_;  // First, because the parts refer to it.

 public:
  explicit RunState(v1::TrainingState state) : state_(std::move(state)) {}
  RunState(const RunState&) = delete;
  RunState& operator=(const RunState&) = delete;

  [[nodiscard]] const v1::TrainingState& Saved() const { return state_; }
  // The configuration at the weights' step.
  [[nodiscard]] const Config& GetConfig() const { return settings.At(weights.Step()); }
  [[nodiscard]] DataSplit Split() const { return {GetConfig(), settings.Identity()}; }
  [[nodiscard]] v1::StageKey Key(std::uint32_t island) const;

  // The checkpoint that the run would go back to, or null for what it began with; and its step.
  [[nodiscard]] const v1::CheckpointReference* Stored() const {
    return checkpoints.Newest(rollback.StepLimit());
  }
  [[nodiscard]] std::int64_t StoredStep() const;
  [[nodiscard]] bool HasUnsavedSteps() const { return weights.Step() > StoredStep(); }
  [[nodiscard]] bool HasUnsavedSteps(std::uint32_t island) const {
    return weights.StepOf(island) > StoredStep();
  }
  // Whether a checkpoint would save something, and could be written now. None can while some islands lag.
  [[nodiscard]] bool CanSaveSteps() const { return HasUnsavedSteps() && !weights.Lagging(); }
  // What decides the gradient of the step that the stages are to compute next.
  [[nodiscard]] v1::BegunStep NextComputation() const;
  // Whether no step may be made until this one has been saved, because it is the best or a rollback's target,
  // or because the recipes since the last checkpoint would not fit.
  [[nodiscard]] bool MustSave() const;
  // For these workers, with the kind of arithmetic that the run must keep to, if there is one.
  [[nodiscard]] Planner PlannerFor(std::vector<Candidate> candidates, TimePoint now) const;
  [[nodiscard]] std::string RequiredKind() const;

  void RecordPrepared(const v1::PrepareResult& prepared, TimePoint now);
  void RecordValidationLoss(double loss, TimePoint now);
  // Says whether the checkpoint has ended a rollback.
  bool RecordCheckpoint(const v1::CheckpointReference& checkpoint, std::optional<double> validation_loss);
  // Gives up the weights that the workers hold, for those of StoredStep.
  void GoBack();
  // The same for some islands, while the others wait for them.
  void GoBack(const std::set<std::uint32_t>& islands);
  void End(v1::TrainingState::End end) { state_.set_end(end); }

  Settings settings{*state_.mutable_settings()};
  Weights weights{*state_.mutable_weights()};
  Recipes recipes{*state_.mutable_recipes()};
  Iteration iteration{*state_.mutable_iteration()};
  Validation validation{*state_.mutable_validation()};
  WorkerPool workers{*state_.mutable_workers(), state_, settings.Latest().islands.On()};
  Links links{*state_.mutable_links(), workers};
  Placement placement{*state_.mutable_placement()};
  CheckpointCatalog checkpoints{*state_.mutable_checkpoints()};
  CheckpointSchedule schedule{*state_.mutable_schedule()};
  RecoveryLog recovery{*state_.mutable_recovery()};
  Rollback rollback{*state_.mutable_rollback()};
  Pause pause{*state_.mutable_pause()};
  MetricsLog log{*state_.mutable_log()};
  Chart chart{*state_.mutable_chart()};
  Throughput throughput{*state_.mutable_throughput()};

 protected:
  // Lets the run take another course from `step`.
  void GiveUpStepsAfter(std::int64_t step);

 private:
  void Prune();
};

}  // namespace swarmflow::training
