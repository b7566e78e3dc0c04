#include "swarmflow/training/workflow.h"

#include <format>

#include "activities/backends/libtorch/models/model_shape.h"
#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/checkpoints/reading.h"
#include "workflows/operator/steering.h"
#include "workflows/placement/placer.h"
#include "workflows/recovery/recovery.h"
#include "workflows/state/migration.h"
#include "workflows/state/saved_run.h"
#include "workflows/workers/discovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;

// Validation batches for one pipeline in one batch, which bounds the activations that wait between stages.
constexpr std::int64_t kBatchesPerRound = 32;

// kTrain, as its code sees it: the input is a Request, or a SavedRun.
constexpr Workflow<Progress(nlohmann::json)> kTrainOrGoOn{kTrain.name};

class Trainer {
 public:
  explicit Trainer(Run& run) : run_(run), context_(run.context), state_(run.state) {}

  // Does rounds until the run is finished or canceled, or its history is long. Says whether it has ended.
  Task<bool> Train() {
    const Future<void> recruiting = context_.Spawn(DiscoverWorkers(run_));
    const Future<void> listening = context_.Spawn(ListenForControls(run_));
    const Future<void> following = context_.Spawn(ListenForRelocations(run_));
    while (!Ended() && !run_.HistoryIsLong()) {
      Duration pause{};
      try {
        co_await NextRound();
      } catch (const RecoverableFailure& setback) {
        if (setback.GetFailure().type == kWrongWeights) checkpointer_.Abandon();
        pause = HandleFailure(run_, setback);
      }
      run_.step_under_way = false;
      if (pause > 0ms) co_await Rest(pause);
    }
    co_await checkpointer_.Wait();
    const bool ended = Ended();
    co_await (ended ? End() : placer_.Settle());
    recruiting.Cancel();
    listening.Cancel();
    following.Cancel();
    co_return ended;
  }

 private:
  // A run that is told to stop saves its last steps first, unless it has no workers or keeps failing.
  [[nodiscard]] bool SavesBeforeStopping() const {
    const bool told = run_.canceled || state_.pause_reason() == kOperatorsPause;
    const bool able =
        run_.Prepared() && state_.waiting_time_ms() == 0 && (!run_.canceled || state_.failures() < 3);
    return able && ((told && run_.HasUnsavedSteps()) ||
                    (state_.has_checkpoint_owed() && (!run_.canceled || run_.RollingBack())));
  }

  [[nodiscard]] bool Ended() const {
    return !state_.has_rollback_asked() && ((run_.Finished() && !run_.journal.HasUnloggedSteps()) ||
                                            (run_.canceled && !SavesBeforeStopping()));
  }

  // A worker that begins to leave cannot wait for it.
  Task<> Rest(Duration pause) {
    const bool had_leavers = run_.HasLeavers();
    co_await context_.Until([&] { return !had_leavers && run_.HasLeavers(); }, pause);
  }

  Task<> NextRound() {
    if (state_.placed()) checkpointer_.ThrowFailure();
    if (state_.has_rollback_asked()) return RollBack();
    if (run_.Finished()) return WriteLog();
    if (run_.Stopping() && !SavesBeforeStopping()) return Pause();
    if (!run_.progress.retrying && std::exchange(run_.progress.status, "running") != "running")
      run_.Publish();
    if (!run_.Prepared()) return Prepare();
    if (state_.has_failed_reader())
      return run_.HasLeavers() ? placer_.LetLeaversGo() : FindReadableCheckpoint(run_);
    if (placer_.Due()) return placer_.Place();
    if (run_.Stopping() && !run_.RollingBack() && (run_.canceled || !state_.has_checkpoint_owed()))
      state_.set_checkpoint_owed(state_.step());
    const bool saves_only = (run_.Stopping() || run_.progress.retrying) && state_.has_checkpoint_owed() &&
                            state_.checkpoint_owed() <= state_.step();
    if (run_.EvaluationDue() && (!saves_only || run_.RollingBack())) return Evaluate();
    if (saves_only || run_.MustSave() || (checkpointer_.Due() && checkpointer_.Busy())) return Checkpoint();
    return run_.journal.Full() ? WriteLog() : Step();
  }

  Task<> Step() {
    const Config config = run_.config;
    const TimePoint began = context_.Now();
    ActivityBatch batch = BatchAfterUpdate();
    if (checkpointer_.Due()) checkpointer_.Begin(batch, HoldingsOf(state_.plan()));
    if (run_.journal.Crowded()) checkpointer_.BeginFlush(state_.plan().pipelines(0).stages(0).worker());

    v1::PassInput pass;
    pass.set_step(state_.step());
    pass.set_draw(static_cast<std::uint32_t>(std::ranges::count(state_.skipped_steps(), state_.step())));
    pass.set_loss_scale(config.wire.loss_scale);
    for (const v1::PipelinePlan& pipeline : state_.plan().pipelines()) {
      for (auto next = LaneStart(config.batch, pipeline.first_lane());
           next < LaneStart(config.batch, pipeline.end_lane()); ++next) {
        pass.set_microbatch(static_cast<std::uint32_t>(next));
        for (const v1::StagePlan& stage : pipeline.stages()) batch.Add(stage.worker(), kForward, pass);
        for (const v1::StagePlan& stage : pipeline.stages()) batch.Add(stage.worker(), kBackward, pass);
      }
    }
    v1::SummarizeInput summarize;
    summarize.set_step(state_.step());
    summarize.set_loss_scale(config.wire.loss_scale);
    std::vector<Future<v1::StepSummary>> reports;
    for (const v1::StagePlan& stage : StagesOf(state_.plan()))
      reports.push_back(batch.Add(stage.worker(), kSummarize, summarize));
    run_.step_under_way = true;
    co_await batch.Finish(run_.Stall());

    const auto summaries =
        reports | std::views::transform(&Future<v1::StepSummary>::Get) | std::ranges::to<std::vector>();
    const std::expected<StepDecision, BadStep> decided =
        Decide(config, state_.step(), state_.plan(), summaries);
    if (!decided) Dispute(run_, decided.error());
    if (const auto recorded = run_.RecordStep(*decided, context_.Now()); !recorded) {
      checkpointer_.Abandon();
      run_.GoBack();  // The weights are in bad, so a new attempt starts from a checkpoint.
      state_.clear_checkpoint_owed();
      state_.set_pause_reason(recorded.error());
      co_return;
    }
    state_.set_last_step_ms((context_.Now() - began).count());
    run_.Mark(context_.Now(), /*counts=*/true);
    NoteStep(run_);
    MeasureSpeeds(summaries);
    run_.chart.SetTimeline(state_.step(), state_.plan(), summaries);
    if (state_.step() < run_.config.steps) placer_.ConsiderMoving();
    run_.Publish();
  }

  // A batch that begins with the update that was last decided. What else it holds waits on each stage
  // for only that stage's update.
  ActivityBatch BatchAfterUpdate() {
    ActivityBatch batch(run_);
    if (state_.has_decision() && !state_.decision_scheduled()) {
      v1::UpdateInput update;
      *update.mutable_decision() = state_.decision();
      for (const v1::StagePlan& stage : StagesOf(state_.plan())) batch.Add(stage.worker(), kUpdate, update);
      state_.set_decision_scheduled(true);
    }
    return batch;
  }

  void MeasureSpeeds(const std::vector<v1::StepSummary>& summaries) {
    const Config& config = run_.config;
    auto summary = summaries.begin();
    for (const v1::PipelinePlan& pipeline : state_.plan().pipelines()) {
      const auto microbatches = static_cast<double>(LaneStart(config.batch, pipeline.end_lane()) -
                                                    LaneStart(config.batch, pipeline.first_lane()));
      for (const v1::StagePlan& stage : pipeline.stages()) {
        // The embedding's cost is too rough a guess to judge a worker by.
        const double work = stage.end_layer() == 1 ? 0 : microbatches * StageCost(config, stage);
        run_.roster.Measure(stage.worker().session(), work, summary++->busy_seconds(), context_.Now());
      }
    }
  }

  Task<> Evaluate() {
    ActivityBatch batch = BatchAfterUpdate();
    const std::int64_t first = state_.evaluated_batches();
    const std::int64_t count =
        std::min(kBatchesPerRound * state_.plan().pipelines_size(), run_.ValidationBatches() - first);
    std::vector<Future<v1::EvaluateResult>> results;
    for (const v1::PipelinePlan& pipeline : state_.plan().pipelines()) {
      v1::EvaluateInput input;
      input.set_step(state_.step());
      input.set_first_batch(
          static_cast<std::uint32_t>(first + (count * pipeline.first_lane() / LaneCount(run_.config.batch))));
      input.set_end_batch(
          static_cast<std::uint32_t>(first + (count * pipeline.end_lane() / LaneCount(run_.config.batch))));
      if (input.first_batch() == input.end_batch()) continue;
      for (const v1::StagePlan& stage : pipeline.stages())
        results.push_back(batch.Add(stage.worker(), kEvaluate, input));
    }
    co_await batch.Finish(run_.Stall() * count);  // One activity does them all.

    std::vector<double> loss_sums;
    for (const Future<v1::EvaluateResult>& result : results) loss_sums.append_range(result.Get().loss_sums());
    run_.RecordEvaluation(loss_sums, context_.Now());
    run_.Mark(context_.Now(), /*counts=*/false);
    run_.Publish();
    // Its checkpoint was there already, so no other will log its loss or delete the one that it beats.
    if (!run_.HasUnsavedSteps()) checkpointer_.BeginFlush(state_.plan().pipelines(0).stages(0).worker());
    if (!run_.EvaluationDue() && !state_.notify().empty())
      context_.Send(state_.notify(), kEvaluated, run_.progress).Detach();
  }

  // For when no step may run beside the checkpoint.
  Task<> Checkpoint() {
    if (!checkpointer_.Busy()) {
      ActivityBatch batch = BatchAfterUpdate();
      checkpointer_.Begin(batch, HoldingsOf(state_.plan()));
      co_await batch.Finish(run_.Stall());
    }
    co_await checkpointer_.Wait();
    run_.Mark(context_.Now(), /*counts=*/run_.progress.status == "running");
  }

  // For when the run can neither go on nor end with lines that are not in its log.
  Task<> WriteLog() {
    co_await checkpointer_.Wait();
    const std::optional<v1::StageWorker> worker = AnyFitWorker();
    const auto written = worker ? co_await checkpointer_.Flush(*worker)
                                : std::unexpected(Failure{.message = "there is no worker to write the log"});
    if (written) {
      run_.progress.retrying = false;
      state_.clear_failures();
      co_return;
    }
    PauseUntilMended(run_, written.error().message);
    state_.set_failures(state_.failures() + 1);
    if (run_.Finished() && run_.HasLeavers()) co_await placer_.LetLeaversGo();
    co_await Rest(std::min<Duration>(500ms * state_.failures(), 30s));
  }

  // Another after each failure.
  [[nodiscard]] std::optional<v1::StageWorker> AnyFitWorker() const {
    std::vector<v1::StageWorker> fit;
    for (const WorkerPool::Entry& entry : run_.roster.Entries()) {
      if (!entry.absent() && entry.status() != WorkerPool::Entry::UNCHECKED &&
          entry.status() != WorkerPool::Entry::UNFIT)
        fit.push_back(entry.worker());
    }
    return fit.empty() ? std::nullopt : std::optional(fit[state_.failures() % fit.size()]);
  }

  // One worker that can see the files is enough.
  Task<> Prepare() {
    if (run_.roster.Present().empty()) run_.Publish("waiting for a worker that runs stages");
    co_await context_.Until([this] { return !run_.roster.Present().empty() || run_.Stopping(); });
    std::vector<Failure> refusals;
    const std::vector<SessionId> workers = run_.roster.Present();
    if (run_.config.data.tokenizer != "byte") run_.Publish("preparing the data");
    for (const SessionId worker : workers) {
      const Future<v1::PrepareResult> preparing = run_.Ask(worker, kPrepare, state_.run(), 24h);
      co_await context_.Until([&] { return preparing.Ready() || run_.canceled; });
      if (!preparing.Ready()) {
        preparing.Cancel();
        co_return;
      }
      const auto prepared = co_await Try(preparing);
      if (prepared) {
        run_.RecordPrepared(*prepared, context_.Now());
        run_.Mark(context_.Now(), /*counts=*/false);
        co_return;
      }
      const Failure cause = prepared.error().cause ? *prepared.error().cause : prepared.error();
      if (cause.kind == Failure::Kind::kApplication && cause.type != kStoreTrouble) refusals.push_back(cause);
      run_.Publish("waiting: " + cause.message);
    }
    if (!workers.empty() && refusals.size() == workers.size()) throw ApplicationError(refusals.front());
    if (!run_.Stopping()) co_await context_.Sleep(1s);
  }

  Task<> RollBack() {
    // Undoing it would otherwise cost the steps since the last checkpoint.
    if (!run_.RollingBack() && run_.HasUnsavedSteps() && !placer_.Due() && state_.failures() == 0) {
      co_await Checkpoint();
      co_return;
    }
    if (run_.RollingBack()) checkpointer_.Abandon();
    co_await checkpointer_.Wait();
    if (!state_.has_rollback_asked()) co_return;
    const std::int64_t step = state_.rollback_asked();
    run_.Note("rollback",
              std::format("an operator has {} step {}",
                          run_.RollingBack() && step == state_.furthest_step()
                              ? "undone the rollback, so the run returns to"
                              : "sent the run back to",
                          step),
              {{"after_step", step}});
    state_.clear_rollback_asked();
    state_.clear_recovery();
    run_.BeginRollback(step);
    run_.Publish();
  }

  Task<> Pause() {
    co_await checkpointer_.Wait();
    if (!run_.Stopping()) co_return;
    if (run_.progress.status != "paused" || run_.progress.message != state_.pause_reason()) {
      run_.progress.status = "paused";
      run_.progress.retrying = false;
      ++run_.progress.pauses;
      run_.Note("pause", state_.pause_reason());
      run_.Publish(state_.pause_reason());
    }
    const auto has_new_worker = [this] {
      return state_.workers_failed_time_ms() != 0 && run_.roster.Any([&](const WorkerPool::Entry& entry) {
        return IsStaying(entry) && entry.status() == WorkerPool::Entry::FIT && !entry.at_fault() &&
               entry.fit_time_ms() > state_.workers_failed_time_ms();
      });
    };
    co_await context_.Until([&] {
      return has_new_worker() || state_.pause_reason().empty() || run_.canceled ||
             state_.has_rollback_asked() || SavesBeforeStopping() || run_.HasLeavers() ||
             run_.HistoryIsLong();
    });
    if (has_new_worker()) {
      state_.clear_pause_reason();
      state_.clear_workers_failed_time_ms();
      state_.clear_failures();
      run_.Note("resume", "another worker is fit to try");
    } else if (run_.HasLeavers()) {
      co_await placer_.LetLeaversGo();
    }
    run_.Mark(context_.Now(), /*counts=*/false);
  }

  Task<> End() {
    run_.ending = true;
    if (!run_.Finished()) run_.Note("stop", "an operator has stopped the run");
    if (!run_.RollingBack()) run_.journal.EndAt(state_.step());
    // The first batch may only repeat a part that had failed.
    for (int batch = 0; batch < 2; ++batch) {
      if (const std::optional<v1::StageWorker> worker = AnyFitWorker())
        std::ignore = co_await checkpointer_.Flush(*worker);
    }
    co_await placer_.ReleaseAll();
    run_.progress.retrying = false;
    run_.progress.status = run_.Finished() ? "completed" : "canceled";
    run_.Publish();
  }

  Run& run_;
  WorkflowContext& context_;
  v1::TrainingState& state_;
  Checkpointer checkpointer_{run_};
  Placer placer_{run_, checkpointer_};
};

Task<Progress> Train(WorkflowContext& context, nlohmann::json input) {
  SavedRun saved = ReadInput(input, context.Info().workflow_id, context.Info().run_id);
  const auto run = std::make_shared<Run>(context, std::move(saved.state), std::move(saved.progress));
  context.SetMemo(kConfigMemo, nlohmann::json::parse(run->state.run().config()));
  context.ForbidReset(
      "it is a training run, whose workers and checkpoints a reset would not take back; use `swarmctl train "
      "rollback`");
  AcceptSteering(run);
  Trainer trainer(*run);
  // A cancellation lets the stages finish their batch, so that they can be checkpointed.
  const Future<bool> ended = context.Shield(trainer.Train());
  if (!co_await Try(context.Until([&] { return ended.Ready(); }))) run->canceled = true;
  if (!co_await ended)
    co_await context.ContinueAsNew(kTrainOrGoOn, WriteInput({run->state, run->progress}),
                                   {.discard_history = true});
  if (!run->Finished()) throw CanceledError();
  co_return run->progress;
}

}  // namespace

void RegisterWorkflow(Registry& registry) {
  registry.Register(kTrainOrGoOn, Train, {.version = "train-2", .carry_over = CarryOver});
}

}  // namespace swarmflow::training
