#include "workflows/reporting/progress.h"

#include "training_sdk/config_warnings.h"
#include "training_sdk/model_layout.h"
#include "workflows/placement/zones.h"

namespace swarmflow::training {
namespace {

// The progress is written with every step.
constexpr std::size_t kMaxMissingReplicas = 8;

template <class T>
std::optional<T> If(bool present, T value) {
  return present ? std::optional(std::move(value)) : std::nullopt;
}

std::vector<Progress::Stage> StagesToShow(const ModelConfig& model, const v1::Plan& plan) {
  std::vector<Progress::Stage> shown;
  for (int layer = 0; layer < LayerCount(model) && !plan.pipelines().empty(); ++layer) {
    const auto begins_here = [&](const v1::StagePlan& stage) {
      return std::cmp_equal(stage.first_layer(), layer);
    };
    if (std::ranges::any_of(StagesOf(plan), begins_here)) {
      shown.emplace_back();
      for (const v1::StagePlan& stage : StagesOf(plan)) {
        if (Holds(stage, layer)) shown.back().workers.push_back(stage.worker().name());
      }
    }
    shown.back().layers.push_back(LayerName(model, layer));
  }
  return shown;
}

void ShowStatus(const RunState& run, const std::optional<std::string>& waiting_for, Progress& progress) {
  progress.pauses = run.pause.Count();
  if (run.Saved().end() != v1::TrainingState::OPEN) {
    progress.status = run.Saved().end() == v1::TrainingState::COMPLETED ? "completed" : "canceled";
  } else if (run.pause.Halted()) {
    progress.status = "paused";
    progress.message = run.pause.Reason();
  } else if (run.pause.Blocked()) {
    progress.status = "paused";
    progress.retrying = true;
    progress.message =
        waiting_for.value_or(run.pause.BlockedReason() + "; the run goes on by itself once that is mended");
  } else {
    progress.message = waiting_for;
  }
}

void ShowCheckpoints(const RunState& run, Progress& progress) {
  progress.checkpoint_step = If(run.Stored() != nullptr, run.StoredStep());
  progress.weights_sha256 = run.schedule.FinalDigestAt(run.weights.Step());
  progress.rolling_back_to = If(run.rollback.UnderWay(), run.rollback.StepLimit());
  const v1::KeptCheckpoint* best = run.checkpoints.Best(run.rollback.StepLimit());
  if (best == nullptr || !run.GetConfig().checkpoint.keep_best) return;
  progress.best_step = best->reference().step();
  progress.best_validation_loss = best->validation_loss();
}

std::vector<Progress::Stage> StagesOfIslands(const Config& config, const v1::Plan& plan) {
  if (!config.islands.On()) return StagesToShow(config.model, plan);
  std::vector<Progress::Stage> shown;
  for (std::uint32_t island = 0; island < config.islands.count; ++island) {
    const v1::Plan part = PartOf(plan, island);
    for (Progress::Stage& stage : StagesToShow(config.model, part)) {
      stage.island = island;
      stage.zone = part.pipelines(0).stages(0).worker().zone();
      shown.push_back(std::move(stage));
    }
  }
  return shown;
}

std::vector<std::string> MissingReplicas(const RunState& run, TimePoint now) {
  if (!run.placement.Live() || run.Saved().end() != v1::TrainingState::OPEN ||
      ReplicaCount(run.placement.GetPlan()) >= run.GetConfig().placement.replicas)
    return {};
  std::vector<std::string> reasons = WhyReplicasAreMissing(
      run.PlannerFor(run.workers.Choices(run.GetConfig(), now).at(WorkerPool::kEveryUsableWorker), now));
  reasons.resize(std::min(reasons.size(), kMaxMissingReplicas));
  return reasons;
}

std::vector<std::string> Warnings(const RunState& run) {
  std::vector<std::string> warnings = run.settings.Warnings();
  warnings.append_range(ConfigWarnings(run.settings.Latest()));
  return warnings;
}

}  // namespace

Progress ProgressOf(const RunState& run, TimePoint now, const std::optional<std::string>& waiting_for) {
  const Config& config = run.settings.Latest();
  const v1::WeightsState& figures = run.weights.Figures();
  const std::int64_t step = run.weights.Step();
  Progress progress{
      .id = run.settings.Identity().workflow_id(),
      .step = step,
      .steps = config.steps,
      .loss = run.weights.Loss(),
      .validation_loss = run.validation.LastLoss().or_else([&] { return run.chart.ValidationLossAt(step); }),
      .tokens_per_second = run.throughput.TokensPerSecond(),
      .steps_recomputed = figures.steps_recomputed(),
      .stages = StagesOfIslands(config, run.placement.GetPlan()),
      .gradient_norm = If(figures.has_gradient_norm(), figures.gradient_norm()),
      .reconstruction_error = If(figures.has_reconstruction_error(), figures.reconstruction_error()),
      .recoveries = run.recovery.Count(),
      .last_recovery = If(!run.recovery.Description().empty(), run.recovery.Description()),
      .reproducible = run.weights.Reproducible(),
      .learning_rate = If(figures.has_learning_rate(), figures.learning_rate()),
      .settings = run.settings.Overrides(),
      .excluded = run.workers.Excluded(now, run.RequiredKind().empty()),
      .warnings = Warnings(run),
      .missing_replicas = MissingReplicas(run, now)};
  if (progress.tokens_per_second) {
    progress.seconds_left = static_cast<double>(config.steps - step) *
                            static_cast<double>(run.Split().tokens_per_step) / *progress.tokens_per_second;
  }
  ShowStatus(run, waiting_for, progress);
  ShowCheckpoints(run, progress);
  return progress;
}

}  // namespace swarmflow::training
