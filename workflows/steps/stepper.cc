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
  const StepResult mean = MeanOf(undecided_->results);
  Gradients gradients{mean.loss, mean.gradient_norm};
  for (const double squared : mean.squared_norms) gradients.layer_norms.push_back(std::sqrt(squared));
  run_.iteration.RecordGradients(gradients);
}

// The whole step is scheduled at once. activities/stage/stage_host.cc serves the activities.
Task<StepResults> Stepper::ForwardBackward() {
  const TimePoint began = run_.Now();
  const Work work = BeginWork();
  const std::int64_t step = work.step.step();
  ActivityBatch batch = BatchAfterUpdate();
  if (checkpointer_.Due()) checkpointer_.Begin(batch, HoldingsOf(work.plan));
  if (run_.log.Crowded()) checkpointer_.BeginFlush(work.plan.pipelines(0).stages(0).worker());

  std::vector<PipelinePasses> passes;
  std::vector<Future<v1::StepSummary>> reports;
  v1::SummarizeInput summarize;
  summarize.set_step(step);
  summarize.set_loss_scale(work.step.loss_scale());
  for (int pipeline = 0; pipeline < work.plan.pipelines_size(); ++pipeline) {
    passes.push_back(AddPasses(batch, work, pipeline));
    if (!work.shares.empty()) *summarize.mutable_share() = work.shares[pipeline];
    for (const v1::StagePlan& stage : work.plan.pipelines(pipeline).stages())
      reports.push_back(batch.Add(stage, kSummarize, summarize));
  }
  synchronizer_.Begin(step);
  if (const std::optional<Fault> fault = co_await batch.FirstFault(run_.Stall())) {
    co_await FinishBegunLanes(run_, *fault, step, std::move(passes));
    batch.Fail(*fault);
  }
  run_.placement.EndStep();

  auto summaries =
      reports | std::views::transform(&Future<v1::StepSummary>::Get) | std::ranges::to<std::vector>();
  StepResults results = Combine(work, summaries);
  if (work.shares.empty() && !run_.weights.Lagging()) {
    run_.throughput.SetLastStepTime(run_.Now() - began);
    MeasureSpeeds(summaries);
  }
  run_.chart.SetTimeline(step + 1, work.plan, std::move(summaries));
  co_await synchronizer_.Await(step);
  co_return results;
}

Stepper::Work Stepper::BeginWork() {
  run_.placement.BeginStep(run_.NextComputation());
  Work work{run_.placement.Begun()};
  for (const auto& [index, pipeline] : std::views::enumerate(run_.placement.GetPlan().pipelines())) {
    if (run_.weights.StepOf(IslandOf(pipeline)) != work.step.step()) continue;
    *work.plan.add_pipelines() = pipeline;
    if (!work.step.shares().empty()) work.shares.push_back(work.step.shares(static_cast<int>(index)));
  }
  return work;
}

PipelinePasses Stepper::AddPasses(ActivityBatch& batch, const Work& work, int pipeline) const {
  PipelinePasses passes{work.plan.pipelines(pipeline)};
  v1::PassInput pass;
  pass.set_step(work.step.step());
  pass.set_draw(work.step.draw());
  pass.set_loss_scale(work.step.loss_scale());
  std::vector<std::uint32_t> lanes(
      std::from_range, std::views::iota(passes.pipeline.first_lane(), passes.pipeline.end_lane()));
  if (!work.shares.empty()) lanes.assign_range((*pass.mutable_share() = work.shares[pipeline]).remaining());
  for (const std::uint32_t lane : lanes) {
    std::vector<Future<void>> backward;
    for (const std::uint32_t microbatch : MicrobatchesOf(run_.GetConfig().batch, std::views::single(lane))) {
      pass.set_microbatch(microbatch);
      for (const v1::StagePlan& stage : passes.pipeline.stages()) batch.Add(stage, kForward, pass);
      for (const v1::StagePlan& stage : passes.pipeline.stages())
        backward.push_back(batch.Add(stage, kBackward, pass));
    }
    passes.lanes.push_back(WhenAll(backward).Detach());
  }
  return passes;
}

StepResults Stepper::Combine(const Work& work, std::span<const v1::StepSummary> summaries) {
  StepResults results;
  std::span shares(work.shares);
  for (const v1::PipelinePlan& pipeline : work.plan.pipelines()) {
    if (results.contains(IslandOf(pipeline))) continue;
    const v1::Plan part = PartOf(work.plan, IslandOf(pipeline));
    const auto stages = std::ranges::distance(StagesOf(part));
    std::expected<StepResult, BadStep> result =
        CombineSummaries(run_.GetConfig(), work.step.step(), part, summaries.first(stages),
                         shares | std::views::take(part.pipelines_size()));
    if (!result) RejectStep(run_, result.error());
    results[IslandOf(pipeline)] = std::move(*result);
    summaries = summaries.subspan(stages);
    shares = shares | std::views::drop(part.pipelines_size());
  }
  return results;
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
    Update(computed->results, recipe);
}

Task<> Stepper::RecomputeStep() {
  const std::int64_t step = run_.weights.Step();
  const StepResults results = co_await ForwardBackward();
  const std::expected<bool, std::string> replaced = run_.weights.RecordRecomputed(MeanOf(results).loss);
  if (!replaced) {
    // The weights are in doubt, so a new attempt starts from a checkpoint.
    checkpointer_.Abandon();
    run_.GoBack();
    run_.schedule.OweNothing();
    run_.pause.RequestForFault(replaced.error());
    co_return;
  }
  if (*replaced && !run_.rollback.UnderWay()) run_.log.EndAt(step);
  Update(results, run_.recipes.At(run_.GetConfig(), step));
}

Task<> Stepper::RecomputeLaggingStep() {
  const std::int64_t step = run_.weights.SlowestStep();
  const StepResults results = co_await ForwardBackward();
  if (!run_.weights.AdvanceLagging(DecideOn(step, results, run_.recipes.At(run_.settings.At(step), step)),
                                   results))
    throw RecoverableFailure({Fault::Kind::kWrongWeights,
                              std::format("an island has come back to step {} with another loss", step + 1)});
  run_.throughput.Mark(run_.Now(), /*counts=*/true);
  NoteStep(run_);
  run_.Publish(
      run_.weights.Lagging()
          ? std::optional(std::format(
                "an island that was lost is computing its steps again, and has come to step {}", step + 1))
          : std::nullopt);
}

Weights::Decisions Stepper::DecideOn(std::int64_t step, const StepResults& results,
                                     const Recipe& recipe) const {
  Weights::Decisions decisions;
  for (const auto& [island, result] : results) {
    v1::Decision& decision = decisions[island] = Decide(run_.settings.At(step), step, result, recipe);
    decision.set_placement(run_.placement.Number());
    decision.set_portable(MixesReplicas(PartOf(run_.placement.GetPlan(), island)));
    AddSyncs(run_.settings, decision);
  }
  return decisions;
}

void Stepper::Update(const StepResults& results, const Recipe& recipe) {
  run_.weights.Advance(DecideOn(run_.weights.Step(), results, recipe), results);
  const StepResult result = MeanOf(results);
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
  for (std::uint32_t island = 0; island < run_.GetConfig().islands.count; ++island) {
    const v1::Decision* decision = run_.weights.TakeUnsentDecision(island);
    if (decision == nullptr) continue;
    v1::UpdateInput update;
    *update.mutable_decision() = *decision;
    for (const v1::StagePlan& stage : StagesOf(run_.placement.GetPlan())) {
      if (stage.island() == island) batch.Add(stage, kUpdate, update);
    }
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
      // The embedding's cost is too rough a guess to judge a worker by, and islands that share one hold each
      // other up.
      const bool is_shared =
          config.islands.On() && StageCountOf(run_.placement.GetPlan(), stage.worker().session()) > 1;
      const double work = stage.end_layer() == 1 || is_shared
                              ? 0
                              : microbatches * StageCost(config, run_.settings.Model(), stage);
      run_.workers.Measure(stage.worker().session(), work, summary++->busy_seconds(), run_.Now());
    }
  }
}

Task<> Stepper::Validate() {
  const v1::Plan& plan = run_.placement.GetPlan();
  const IslandsConfig& islands = run_.GetConfig().islands;
  // The stages put the shared weights in place of their own, which a checkpoint may still be reading.
  if (islands.On() && checkpointer_.ReadsInPlace()) co_await checkpointer_.WaitAndSaySo();
  const std::int64_t lanes = LaneCount(run_.GetConfig().batch);
  const std::int64_t first = run_.validation.BatchesDone();
  const std::int64_t count =
      std::min(kMaxValidationBatches * plan.pipelines_size(), run_.Split().batches - first);
  ActivityBatch batch = BatchAfterUpdate();
  std::vector<Future<v1::EvaluateResult>> results;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    v1::EvaluateInput input;
    input.set_step(run_.weights.Step());
    const auto batch_at = [&](std::int64_t lane) {
      return static_cast<std::uint32_t>(
          first + (count * ((IslandOf(pipeline) * lanes) + lane) / (islands.count * lanes)));
    };
    input.set_first_batch(batch_at(pipeline.first_lane()));
    input.set_end_batch(batch_at(pipeline.end_lane()));
    if (input.first_batch() == input.end_batch()) continue;
    for (const v1::StagePlan& stage : pipeline.stages())
      results.push_back(batch.Add(stage, kEvaluate, input));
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
