#include "workflows/steps/stepper.h"

#include <cmath>

#include "swarmflow/training/workflow.h"
#include "training_sdk/model_layout.h"
#include "workflows/recovery/recovery.h"

namespace swarmflow::training {
namespace {

// The first steps are slow for reasons of their own, and are left out of the speed.
constexpr std::int64_t kWarmUpSteps = 2;
// For one pipeline at a time. It bounds the activations that wait between stages.
constexpr std::int64_t kMaxValidationBatches = 32;

}  // namespace

Task<> Stepper::ComputeNewStep() {
  run_.computing_new_step = true;
  try {
    undecided_ = {run_.placement.Number(), co_await ForwardBackward()};
  } catch (const RecoverableFailure&) {
    run_.computing_new_step = false;
    throw;
  }
  run_.computing_new_step = false;
  Gradients gradients{undecided_->result.loss, undecided_->result.gradient_norm};
  for (const double squared : undecided_->result.squared_norms)
    gradients.layer_norms.push_back(std::sqrt(squared));
  run_.iteration.RecordGradients(gradients);
}

// The whole step is scheduled at once. activities/stage/stage_host.cc serves the activities.
Task<StepResult> Stepper::ForwardBackward() {
  const Config& config = run_.GetConfig();
  const v1::Plan& plan = run_.placement.GetPlan();
  const std::int64_t step = run_.weights.Step();
  const TimePoint began = run_.Now();
  ActivityBatch batch = BatchAfterUpdate();
  if (checkpointer_.Due()) checkpointer_.Begin(batch, HoldingsOf(plan));
  if (run_.log.Crowded()) checkpointer_.BeginFlush(plan.pipelines(0).stages(0).worker());

  v1::PassInput pass;
  pass.set_step(step);
  pass.set_draw(run_.recipes.DrawAt(step));
  pass.set_loss_scale(config.wire.loss_scale);
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    for (auto next = LaneStart(config.batch, pipeline.first_lane());
         next < LaneStart(config.batch, pipeline.end_lane()); ++next) {
      pass.set_microbatch(static_cast<std::uint32_t>(next));
      for (const v1::StagePlan& stage : pipeline.stages()) batch.Add(stage.worker(), kForward, pass);
      for (const v1::StagePlan& stage : pipeline.stages()) batch.Add(stage.worker(), kBackward, pass);
    }
  }
  v1::SummarizeInput summarize;
  summarize.set_step(step);
  summarize.set_loss_scale(config.wire.loss_scale);
  std::vector<Future<v1::StepSummary>> reports;
  for (const v1::StagePlan& stage : StagesOf(plan))
    reports.push_back(batch.Add(stage.worker(), kSummarize, summarize));
  co_await batch.Finish(run_.Stall());

  auto summaries =
      reports | std::views::transform(&Future<v1::StepSummary>::Get) | std::ranges::to<std::vector>();
  std::expected<StepResult, BadStep> result = CombineSummaries(config, step, plan, summaries);
  if (!result) RejectStep(run_, result.error());
  run_.throughput.SetLastStepTime(run_.Now() - began);
  MeasureSpeeds(summaries);
  run_.chart.SetTimeline(step + 1, plan, std::move(summaries));
  co_return std::move(*result);
}

void Stepper::DecideNewStep(const Recipe& recipe) {
  const std::int64_t step = run_.weights.FurthestStep();
  const Config& config = run_.settings.At(step);
  run_.recipes.Record(config, step, recipe);
  run_.weights.AddStep(run_.iteration.RecordedGradients().value().loss);
  if (step >= run_.settings.FirstStep() + kWarmUpSteps)
    run_.throughput.AddTokens(run_.Split().tokens_per_step);
  const std::optional<Computed> computed = std::exchange(undecided_, std::nullopt);
  if (computed && computed->placement == run_.placement.Number() && run_.weights.Step() == step)
    Update(computed->result, recipe);
}

Task<> Stepper::RecomputeStep() {
  const std::int64_t step = run_.weights.Step();
  const StepResult result = co_await ForwardBackward();
  const std::expected<bool, std::string> replaced = run_.weights.RecordRecomputed(result.loss);
  if (!replaced) {
    // The weights are in doubt, so a new attempt starts from a checkpoint.
    checkpointer_.Abandon();
    run_.GoBack();
    run_.schedule.OweNothing();
    run_.pause.RequestForFault(replaced.error());
    co_return;
  }
  if (*replaced && !run_.rollback.UnderWay()) run_.log.EndAt(step);
  Update(result, run_.recipes.At(run_.GetConfig(), step));
}

void Stepper::Update(const StepResult& result, const Recipe& recipe) {
  v1::Decision decision = Decide(run_.GetConfig(), run_.weights.Step(), result, recipe);
  decision.set_placement(run_.placement.Number());
  decision.set_portable(MixesReplicas(run_.placement.GetPlan()));
  run_.weights.Advance(std::move(decision), result);
  const std::int64_t step = run_.weights.Step();
  run_.validation.OnWeightsChanged(step);
  if (run_.log.AddStep(run_.Now(), step, result.loss, result.gradient_norm, recipe.learning_rate))
    run_.chart.AddStep(step, {result.loss, run_.Now(), result.gradient_norm, recipe.learning_rate});
  run_.throughput.Mark(run_.Now(), /*counts=*/true);
  NoteStep(run_);
  if (step < run_.GetConfig().steps) placer_.ConsiderMoving();
  run_.Publish();
}

// The last update travels with whatever comes next, which then waits on each stage for that stage's update
// alone.
ActivityBatch Stepper::BatchAfterUpdate() {
  ActivityBatch batch(run_);
  if (const v1::Decision* decision = run_.weights.TakeUnsentDecision()) {
    v1::UpdateInput update;
    *update.mutable_decision() = *decision;
    for (const v1::StagePlan& stage : StagesOf(run_.placement.GetPlan()))
      batch.Add(stage.worker(), kUpdate, update);
  }
  return batch;
}

void Stepper::MeasureSpeeds(const std::vector<v1::StepSummary>& summaries) {
  const Config& config = run_.GetConfig();
  auto summary = summaries.begin();
  for (const v1::PipelinePlan& pipeline : run_.placement.GetPlan().pipelines()) {
    const auto microbatches = static_cast<double>(LaneStart(config.batch, pipeline.end_lane()) -
                                                  LaneStart(config.batch, pipeline.first_lane()));
    for (const v1::StagePlan& stage : pipeline.stages()) {
      // The embedding's cost is too rough a guess to judge a worker by.
      const double work =
          stage.end_layer() == 1 ? 0 : microbatches * StageCost(config, run_.settings.Model(), stage);
      run_.workers.Measure(stage.worker().session(), work, summary++->busy_seconds(), run_.Now());
    }
  }
}

Task<> Stepper::Validate() {
  const v1::Plan& plan = run_.placement.GetPlan();
  const std::int64_t lanes = LaneCount(run_.GetConfig().batch);
  const std::int64_t first = run_.validation.BatchesDone();
  const std::int64_t count =
      std::min(kMaxValidationBatches * plan.pipelines_size(), run_.Split().batches - first);
  ActivityBatch batch = BatchAfterUpdate();
  std::vector<Future<v1::EvaluateResult>> results;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    v1::EvaluateInput input;
    input.set_step(run_.weights.Step());
    input.set_first_batch(static_cast<std::uint32_t>(first + (count * pipeline.first_lane() / lanes)));
    input.set_end_batch(static_cast<std::uint32_t>(first + (count * pipeline.end_lane() / lanes)));
    if (input.first_batch() == input.end_batch()) continue;
    for (const v1::StagePlan& stage : pipeline.stages())
      results.push_back(batch.Add(stage.worker(), kEvaluate, input));
  }
  co_await batch.Finish(run_.Stall() * count);  // One activity does them all.

  std::vector<double> loss_sums;
  for (const Future<v1::EvaluateResult>& result : results) loss_sums.append_range(result.Get().loss_sums());
  const std::optional<double> loss = run_.validation.AddBatches(run_.weights.Step(), run_.Split(), loss_sums);
  if (loss) run_.RecordValidationLoss(*loss, run_.Now());
  run_.throughput.Mark(run_.Now(), /*counts=*/false);
  run_.Publish();
  // This step's checkpoint exists already, so no later flush is sure to log its loss, or to delete the one
  // that it beats.
  if (!run_.HasUnsavedSteps()) checkpointer_.BeginFlush(plan.pipelines(0).stages(0).worker());
  if (loss && !run_.settings.Notify().empty())
    run_.context.Send(run_.settings.Notify(), kEvaluated, run_.GetProgress()).Detach();
}

Task<> Stepper::Save() {
  if (!checkpointer_.Busy()) {
    if (checkpointer_.AlreadyWritten()) {
      run_.placement.End();  // The next placement has another folder for this step.
      co_return;
    }
    ActivityBatch batch = BatchAfterUpdate();
    checkpointer_.Begin(batch, HoldingsOf(run_.placement.GetPlan()));
    co_await batch.Finish(run_.Stall());
  }
  co_await checkpointer_.WaitAndSaySo();
  run_.throughput.Mark(run_.Now(), /*counts=*/!run_.pause.Halted() && !run_.pause.Blocked());
}

}  // namespace swarmflow::training
