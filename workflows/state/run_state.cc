#include "workflows/state/run_state.h"

#include <cmath>

namespace swarmflow::training {

v1::StageKey RunState::Key(std::uint32_t island) const {
  v1::StageKey key;
  key.set_training_id(settings.Identity().training_id());
  key.set_placement(placement.Number());
  key.set_island(island);
  return key;
}

std::int64_t RunState::StoredStep() const {
  return Stored() == nullptr ? settings.FirstStep() : Stored()->step();
}

v1::BegunStep RunState::NextComputation() const {
  v1::BegunStep next;
  next.set_step(weights.SlowestStep());
  next.set_draw(recipes.DrawAt(next.step()));
  next.set_loss_scale(settings.At(next.step()).wire.loss_scale);
  return next;
}

bool RunState::MustSave() const {
  const v1::KeptCheckpoint* best = checkpoints.Best(rollback.StepLimit());
  const bool is_best = GetConfig().checkpoint.keep_best && HasUnsavedSteps() &&
                       validation.LossAt(weights.Step()).value_or(INFINITY) <
                           (best == nullptr ? INFINITY : best->validation_loss());
  const bool needs_every_recipe = weights.Step() - StoredStep() >= Recipes::kMaxStretches - 1;
  return is_best || needs_every_recipe || weights.Step() == rollback.StepLimit();
}

std::string RunState::RequiredKind() const {
  // A change takes effect at once, since a run that waits for its kind makes no step.
  return settings.Latest().placement.arithmetic == Arithmetic::kExact && weights.Reproducible()
             ? placement.Kind()
             : "";
}

Planner RunState::PlannerFor(std::vector<Candidate> candidates, TimePoint now) const {
  return {GetConfig(),         settings.Model(), std::move(candidates),
          placement.GetPlan(), RequiredKind(),   links.ForPlanner(GetConfig(), now)};
}

void RunState::RecordPrepared(const v1::PrepareResult& prepared, TimePoint now) {
  settings.RecordPrepared(prepared);
  if (prepared.has_model()) settings.MatchModel(prepared.model());
  placement.BeginAfter(prepared.last_placement());
  log.BeginAfterPart(prepared.last_log_part());
  for (const v1::CheckpointReference& checkpoint : prepared.adopted())
    checkpoints.Add(checkpoint, std::nullopt);
  for (const auto& [step, loss] : prepared.validation_losses()) checkpoints.SetValidationLoss(step, loss);
  weights.BeginAt(StoredStep());
  iteration.BeginAt(weights.Step());
  validation.BeginAt(weights.Step());
  schedule.RestartClock(now);
}

void RunState::RecordValidationLoss(double loss, TimePoint now) {
  if (log.AddValidation(now, weights.Step(), loss)) chart.AddValidationLoss(weights.Step(), loss);
  checkpoints.SetValidationLoss(weights.Step(), loss);
  Prune();
}

bool RunState::RecordCheckpoint(const v1::CheckpointReference& checkpoint,
                                std::optional<double> validation_loss) {
  const std::int64_t step = checkpoint.step();
  schedule.RecordSaved(step);
  checkpoints.Add(checkpoint, validation.LossAt(step).or_else([&] { return validation_loss; }));
  const bool ends_rollback = step == rollback.StepLimit() && !rollback.Asked();
  if (ends_rollback) GiveUpStepsAfter(step);
  Prune();
  weights.ForgetLossesBefore(checkpoints.Whole(INT64_MAX).back().step());
  return ends_rollback;
}

void RunState::GoBack() {
  placement.End();
  placement.ForgetStep();
  weights.GoBackTo(StoredStep());
  validation.OnWeightsChanged(weights.Step());
  schedule.ForgetFinalDigest();
}

void RunState::GoBack(const std::set<std::uint32_t>& islands) {
  placement.End();
  placement.ForgetStep();
  for (const std::uint32_t island : islands) weights.LetLag(island, StoredStep());
  schedule.Owe(weights.Step());  // So that those steps are computed again only once.
}

void RunState::GiveUpStepsAfter(std::int64_t step) {
  // Undoing a rollback gives up nothing, and the loop's iteration stands.
  if (step < weights.FurthestStep()) {
    iteration.BeginAt(step);
    validation.WithdrawRequest();
  }
  checkpoints.DropAfter(step);
  log.EndAt(step);
  chart.EndAt(step);
  weights.GiveUpStepsAfter(step);
  recipes.GiveUpStepsAfter(step);
  settings.MoveOverridesBackTo(step);
  for (std::uint32_t redraws = rollback.End(); redraws > 0; --redraws) recipes.Redraw(step);
}

void RunState::Prune() {
  // The operator has been told which checkpoint the rollback starts from.
  if (rollback.Asked()) return;
  // The steps before the origin had another configuration, so they cannot be made again.
  const bool adopted = settings.Identity().adopt_checkpoints();
  checkpoints.Prune(GetConfig().checkpoint, rollback.StepLimit(),
                    adopted ? std::optional(settings.FirstStep()) : std::nullopt);
}

}  // namespace swarmflow::training
