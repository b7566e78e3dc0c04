#include "swarmflow/training/workflow.h"

#include <absl/strings/escaping.h>

#include <format>

#include "common/text.h"
#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/config_json.h"
#include "workflows/contract.h"
#include "workflows/ledger.h"
#include "workflows/placement.h"
#include "workflows/round.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;

// Keeps histories quick to replay, and the database small.
constexpr std::int64_t kEventsPerRun = 8000;
// Validation batches in one round, which bounds the activations that wait between stages.
constexpr std::int64_t kBatchesPerRound = 32;
// Workers that start together rarely connect at the same instant.
constexpr Duration kSettleTime = 400ms;
// Lost workers aside, this many failures without a step between them pause the run.
constexpr std::uint32_t kMaxFailures = 8;
// A longer gap is a fresh start-up, as when a stopped run is resumed, and is left out of the speed.
constexpr Duration kLongestTimedRecovery = 1min;

// kTrain, as its code sees it: the input is a Request, or what SaveLedger wrote.
constexpr Workflow<Progress(nlohmann::json)> kTrainOrGoOn{kTrain.name};

// For the activities that any worker can do, and do twice.
ActivityOptions OnAnyWorker() {
  return {.start_to_close = 1h, .retry = {.initial_interval = 50ms, .maximum_interval = 5s}};
}

FailureError NeedsOperator(std::string message) {
  return FailureError({.type = std::string(kNeedsOperator), .message = std::move(message)});
}

class Trainer {
 public:
  Trainer(WorkflowContext& context, Ledger& ledger)
      : context_(context),
        ledger_(ledger),
        state_(ledger.state),
        published_(std::make_shared<Progress>(ledger.progress)) {
    context.OnQuery(kProgress, published_, [](const Progress& progress) { return progress; });
  }

  // Does rounds until the run is finished, or its history is long. No activity is pending between rounds.
  Task<> Run() {
    while (!ledger_.Finished() && context_.HistoryLength() < kEventsPerRun) {
      co_await ObeyControls();
      std::optional<Failure> failure;
      try {
        // A cancellation lets the stages finish their round, so that they can be checkpointed.
        co_await (state_.placed() ? context_.Shield(NextRound()) : context_.Spawn(NextRound()));
      } catch (const CanceledError&) {
        throw;
      } catch (const ActivityError& error) {
        failure = error.Cause();
      } catch (const FailureError& error) {
        failure = error.GetFailure();
      }
      if (failure) co_await Recover(std::move(*failure));
      Publish();
    }
  }

  // Frees the workers' memory. They do so by themselves in time, so a failure does not matter.
  Task<> Release() {
    Round round(context_, state_);
    round.AddToAll(kRelease, v1::StageKey());
    co_await WhenAny(context_.Spawn(round.Finish(5s)));
  }

 private:
  Task<> ObeyControls() {
    while (const std::optional<Control> control = context_.TryReceive(kControl)) {
      if (control == Control::kCheckpoint) {
        state_.set_checkpoint_asked(true);
      } else {
        state_.set_pause_asked(control == Control::kPause);
      }
    }
    const bool stopping = state_.pause_asked() || context_.Canceled();
    state_.set_checkpoint_asked(ledger_.HasUnsavedSteps() && (stopping || state_.checkpoint_asked()));
    if (!stopping || state_.checkpoint_asked()) co_return;
    if (context_.Canceled()) throw CanceledError();
    co_await Pause("an operator has paused it");
  }

  Task<> NextRound() {
    if (!ledger_.Prepared()) return Prepare();
    if (!state_.placed()) return Place();
    if (ledger_.EvaluationDue()) return Evaluate();
    if (ledger_.CheckpointDue()) return Checkpoint();
    return Step();
  }

  Task<> Step() {
    Round round = RoundAfterUpdate();
    v1::PassInput pass;
    pass.set_step(state_.step());
    for (std::uint32_t microbatch = 0; microbatch < ledger_.config.batch.microbatches; ++microbatch) {
      pass.set_microbatch(microbatch);
      round.AddToAll(kForward, pass);
      round.AddToAll(kBackward, pass);
    }
    v1::SummarizeInput summarize;
    summarize.set_step(state_.step());
    const std::vector<Future<v1::StepSummary>> reports = round.AddToAll(kSummarize, summarize);
    co_await round.Finish(Stall());

    std::vector<v1::StepSummary> summaries;
    for (const Future<v1::StepSummary>& report : reports) summaries.push_back(report.Get());
    const auto recorded =
        Decide(ledger_.config, state_.step(), summaries).and_then([&](const Verdict& verdict) {
          return ledger_.RecordStep(verdict);
        });
    if (!recorded) {
      state_.clear_decision();  // The weights are in doubt, so a new attempt starts from a checkpoint.
      throw NeedsOperator(recorded.error());
    }
    ledger_.Mark(context_.Now(), /*counts=*/true);
  }

  // A round that begins with the update that was last decided. What else it holds waits on each stage
  // for only that stage's update.
  Round RoundAfterUpdate() {
    Round round(context_, state_);
    if (state_.has_decision() && !state_.decision_scheduled()) {
      v1::UpdateInput update;
      *update.mutable_decision() = state_.decision();
      round.AddToAll(kUpdate, update);
      state_.set_decision_scheduled(true);
    }
    return round;
  }

  Task<> Evaluate() {
    Round round = RoundAfterUpdate();
    v1::EvaluateInput input;
    input.set_step(state_.step());
    input.set_first_batch(state_.evaluated_batches());
    input.set_end_batch(static_cast<std::uint32_t>(
        std::min(input.first_batch() + kBatchesPerRound, ledger_.ValidationBatches())));
    const Future<v1::EvaluateResult> result = round.AddToAll(kEvaluate, input).back();
    co_await round.Finish(Stall() *
                          (input.end_batch() - input.first_batch()));  // One activity does them all.
    ledger_.RecordEvaluation(result.Get());
    ledger_.Mark(context_.Now(), /*counts=*/false);
    if (!ledger_.EvaluationDue() && !state_.notify().empty())
      context_.Send(state_.notify(), kEvaluated, ledger_.progress);
  }

  Task<> Checkpoint() {
    Round round = RoundAfterUpdate();
    v1::SaveInput save;
    save.set_step(state_.step());
    save.set_folder(ledger_.BeginCheckpoint());
    const std::vector<Future<v1::SaveResult>> saved = round.AddToAll(kSave, save);
    co_await round.Finish(Stall());

    v1::SealInput seal;
    *seal.mutable_run() = state_.run();
    seal.set_step(state_.step());
    seal.set_folder(save.folder());
    seal.set_log(ledger_.Log());
    for (const Future<v1::SaveResult>& stage : saved) seal.mutable_files()->MergeFrom(stage.Get().files());
    ledger_.RecordCheckpoint(co_await context_.Execute(kSeal, seal, OnAnyWorker()));
    ledger_.Mark(context_.Now(), /*counts=*/true);
    Publish();

    if (!state_.discarded_folders().empty()) {
      v1::PruneInput prune;
      *prune.mutable_run() = state_.run();
      *prune.mutable_folders() = state_.discarded_folders();
      // What cannot be deleted now is tried again after the next checkpoint.
      if (const auto pruned = co_await Try(context_.Execute(kPrune, prune, OnAnyWorker()))) {
        state_.clear_discarded_folders();
      } else {
        context_.Log(LogLevel::kWarning, "{}", pruned.error().message);
        ledger_.RecordEvent(context_.Now(), "failure", pruned.error().message);
      }
    }
    // Moving layers costs no recomputation just now.
    if (!ledger_.Finished() && ledger_.WouldSpread(co_await FindWorkers(0ms))) {
      state_.clear_decision();
      state_.set_placed(false);
    }
  }

  Task<> Prepare() {
    Publish("waiting for a worker that runs stages");
    *state_.mutable_run() = co_await context_.Execute(kPrepare, state_.run(), OnAnyWorker());
    ledger_.Mark(context_.Now(), /*counts=*/false);
  }

  Task<> Place() {
    Publish("waiting for a worker that runs stages");
    const std::vector<v1::StageWorker> workers = co_await FindWorkers(kSettleTime);
    if (workers.empty()) co_return;  // The one that answered has gone since.
    ledger_.BeginPlacement(workers);
    Publish(std::format("loading the weights of step {}", state_.step()));

    Round round(context_, state_);
    std::vector<std::string> described;
    for (int i = 0; i < state_.stages_size(); ++i) {
      round.Add(state_.stages(i), kLoad, LoadInputOf(i));
      const Progress::Stage& shown = ledger_.progress.stages[i];
      described.push_back(
          std::format("{} to {} on {}", shown.layers.front(), shown.layers.back(), shown.workers.front()));
    }
    co_await round.Finish(Stall());
    state_.set_placed(true);
    ledger_.RecordEvent(context_.Now(), "placement", Join(described, ", "));
    MarkRecovery();
  }

  [[nodiscard]] v1::LoadInput LoadInputOf(int index) const {
    v1::LoadInput load;
    *load.mutable_run() = state_.run();
    load.set_first_layer(state_.stages(index).first_layer());
    load.set_end_layer(state_.stages(index).end_layer());
    load.set_window(WindowOf(index, state_.stages_size()));
    if (index > 0) load.set_previous_address(state_.stages(index - 1).worker().address());
    if (index + 1 < state_.stages_size()) load.set_next_address(state_.stages(index + 1).worker().address());
    if (state_.has_decision()) {
      *load.mutable_keep_after() = state_.decision();
    } else if (!state_.checkpoints().empty()) {
      *load.mutable_checkpoint() = *state_.checkpoints().rbegin();
    }
    return load;
  }

  Task<std::vector<v1::StageWorker>> FindWorkers(Duration settle) {
    v1::FindWorkersInput input;
    input.set_settle_ms(settle.count());
    const v1::FindWorkersResult found = co_await context_.Execute(kFindWorkers, input, OnAnyWorker());
    co_return std::vector(found.workers().begin(), found.workers().end());
  }

  Task<> Recover(Failure failure) {
    if (!ledger_.Prepared()) throw ApplicationError(std::move(failure));
    state_.set_placed(false);
    ledger_.RecordEvent(context_.Now(), "failure", failure.message);
    MarkRecovery();

    if (failure.type == kDamagedCheckpoint && !state_.checkpoints().empty()) {
      ledger_.DiscardNewestCheckpoint();
    } else if (failure.type == kNotHeld) {
      state_.clear_decision();
    }
    if (failure.kind != Failure::Kind::kWorkerLost && failure.type != kDamagedCheckpoint) {
      state_.set_failures(state_.failures() + 1);
    }
    if (failure.type == kNeedsOperator || state_.failures() >= kMaxFailures) {
      co_await Pause(std::move(failure.message));
      co_return;
    }
    ++ledger_.progress.recoveries;
    ledger_.progress.last_recovery = std::format("at step {}, {}", state_.step(), failure.message);
    Publish("recovering");
    if (state_.failures() > 1) co_await context_.Sleep(100ms * (1 << (state_.failures() - 2)));
  }

  Task<> Pause(std::string reason) {
    while (context_.TryReceive(kControl)) {
      // These were sent before there was anything to resume.
    }
    ledger_.progress.status = "paused";
    ++ledger_.progress.pauses;
    Publish(std::move(reason));
    while (co_await context_.Receive(kControl) != Control::kResume) {
    }
    ledger_.progress.status = "running";
    state_.set_pause_asked(false);
    state_.set_failures(0);
    ledger_.RecordEvent(context_.Now(), "resume", "resumed by an operator");
    ledger_.Mark(context_.Now(), /*counts=*/false);
  }

  void MarkRecovery() {
    ledger_.Mark(context_.Now(), context_.Now() - FromMillis(state_.mark_time_ms()) < kLongestTimedRecovery);
  }

  void Publish(std::optional<std::string> message = std::nullopt) {
    ledger_.progress.message = std::move(message);
    context_.SetMemo(kProgressMemo, *published_ = ledger_.progress);
  }

  [[nodiscard]] Duration Stall() const {
    return std::chrono::seconds(ledger_.config.placement.stall_seconds);
  }

  WorkflowContext& context_;
  Ledger& ledger_;
  v1::TrainingState& state_;
  std::shared_ptr<Progress> published_;
};

Ledger BeginLedger(WorkflowContext& context, const nlohmann::json& input) {
  Request request;
  const Config& config = request.config;
  try {
    input.get_to(request);
    ValidateConfig(config);
    if (config.checkpoint.dir.empty()) throw ConfigError("checkpoint.dir is not set");
  } catch (const std::exception& error) {
    throw ApplicationError({.type = "InvalidConfig", .message = error.what(), .non_retryable = true});
  }
  context.SetMemo(kConfigMemo, ConfigToJson(config));
  v1::TrainingState state;
  state.set_notify(request.notify);
  state.mutable_run()->set_training_id(context.Info().run_id);
  state.mutable_run()->set_workflow_id(context.Info().workflow_id);
  state.mutable_run()->set_config(ConfigToJson(config).dump());
  return {config, std::move(state), {.id = context.Info().workflow_id, .steps = config.steps}};
}

// A run that continues as new passes {"state": a TrainingState in base64, "progress": ...}.
nlohmann::json SaveLedger(const Ledger& ledger) {
  return {{"state", absl::Base64Escape(ledger.state.SerializeAsString())}, {"progress", ledger.progress}};
}

Ledger RestoreLedger(const nlohmann::json& input) {
  std::string bytes;
  v1::TrainingState state;
  if (!absl::Base64Unescape(input.at("state").get<std::string>(), &bytes) || !state.ParseFromString(bytes)) {
    throw ApplicationError(
        {.type = "InvalidState", .message = "the input's state is not one that a run has saved"});
  }
  return {ParseConfig(nlohmann::json::parse(state.run().config())), state,
          input.at("progress").get<Progress>()};
}

Task<Progress> Train(WorkflowContext& context, nlohmann::json input) {
  Ledger ledger = input.contains("state") ? RestoreLedger(input) : BeginLedger(context, input);
  Trainer trainer(context, ledger);
  const auto outcome = co_await Try(trainer.Run());
  if (outcome && !ledger.Finished())
    co_await context.ContinueAsNew(kTrainOrGoOn, SaveLedger(ledger), {.discard_history = true});
  co_await context.Shield(trainer.Release());
  if (!outcome) throw FailureError(outcome.error());
  ledger.progress.status = "completed";
  co_return ledger.progress;
}

}  // namespace

void RegisterWorkflow(Registry& registry) { registry.Register(kTrainOrGoOn, Train); }

}  // namespace swarmflow::training
