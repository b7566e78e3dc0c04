#include "workflows/state/migration.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "swarmflow/training/workflow.h"
#include "training_sdk/config_json.h"
#include "training_sdk/contract.h"
#include "training_sdk/model_layout.h"
#include "workflows/state/run_state.h"
#include "workflows/state/saved_run.h"
#include "workflows/state/settings.h"

namespace swarmflow::training {
namespace {

using Attributes = nlohmann::ordered_json;

// Release 0.1 told a pause by an operator from any other by this reason.
constexpr std::string_view kReleasedOperatorsPause = "an operator has paused it";

template <class Message>
Message MessageIn(const Attributes& payload) {
  std::string bytes;
  Message message;
  if (!absl::Base64Unescape(payload.value("protobuf", ""), &bytes) || !message.ParseFromString(bytes))
    throw DecodeError("the history has a payload that is not a " + std::string(message.GetTypeName()));
  return message;
}

// What the released workflow began this history with.
struct Start {
  v1::ReleasedTrainingState state;
  Progress progress;
};

Start StartOf(const Attributes& started) {
  const nlohmann::json input = started.at("spec").at("input").at("json");
  if (input.contains("state"))
    return {MessageIn<v1::ReleasedTrainingState>({{"protobuf", input["state"].get<std::string>()}}),
            input.at("progress").get<Progress>()};
  const v1::SettingsState settings =
      FromRequest(input.get<Request>(),
                  {.workflow_id = started.at("workflow_id"), .run_id = started.at("run_id")})
          .settings();
  Start start;
  *start.state.mutable_run() = settings.run();
  start.state.set_notify(settings.notify());
  return start;
}

// Follows what the released workflow did, by what it asked of workers and by the progress and the events that
// it published.
class HistoryReader {
 public:
  explicit HistoryReader(Start start) : state_(std::move(start.state)), progress_(std::move(start.progress)) {
    for (const v1::CheckpointReference& checkpoint : state_.checkpoints())
      checkpoints_.Add(checkpoint, std::nullopt);
    if (state_.has_best()) checkpoints_.Add(state_.best().checkpoint(), state_.best().loss());
    *catalog_.mutable_deletable() = state_.deletable_folders();
    *catalog_.mutable_unfinished() = state_.discarded_folders();
    state_.mutable_log()->set_last_step(state_.step());
    state_.mutable_log()->set_last_validated_step(state_.evaluated_step());
  }

  // `shown` says whether the workflow came to see the event.
  void Read(const HistoryEvent& event, bool shown) {
    const Attributes& fields = event.attributes;
    now_ = event.time;
    if (event.type == "ActivityScheduled") OnScheduled(fields);
    if (event.type == "ActivityCancelRequested") types_.erase(fields.at("seq"));
    if (event.type == "ActivityCompleted" && types_.contains(fields.at("seq")))
      OnCompleted(types_.at(fields.at("seq")), fields.value("result", Attributes::object()), shown);
    if (event.type == "MemoUpdated" && fields.at("key") == kProgressMemo)
      OnProgress(nlohmann::json(fields.at("value").at("json")).get<Progress>());
    if (event.type == "MemoUpdated" && fields.at("key") == kEventsMemo)
      OnEvents(fields.at("value").at("json"));
    if (event.type == "UpdateAccepted" && fields.at("update").at("name") == kRollBack.name)
      state_.set_rollback_asked(fields.at("update").at("input").at("json"));
    if (event.type == "WorkflowSignaled" && shown && fields.at("name") == kControl.name &&
        fields.value("input", Attributes::object()).value("json", Attributes()) == "pause" &&
        state_.pause_reason().empty())
      state_.set_pause_reason(kReleasedOperatorsPause);
  }

  v1::TrainingState Finish() {
    if (state_.has_decision() && state_.decision().step() + 1 != state_.step()) state_.clear_decision();
    if (StoredStep() > state_.step()) ReturnToStoredStep();
    v1::TrainingState run;
    *run.mutable_settings()->mutable_run() = state_.run();
    for (Settings settings(*run.mutable_settings()); const v1::ConfigOverride& change : state_.overrides())
      settings.Override(change.step(), change.key(), change.value());
    run.mutable_settings()->set_notify(state_.notify());
    *run.mutable_recipes()->mutable_redrawn_steps() = state_.skipped_steps();
    if (state_.has_rollback_asked()) run.mutable_rollback()->set_asked(state_.rollback_asked());
    run.mutable_placement()->set_number(state_.placement());
    *run.mutable_checkpoints() = catalog_;
    run.mutable_recovery()->set_count(progress_.recoveries);
    run.mutable_recovery()->set_last_description(progress_.last_recovery.value_or(""));
    run.mutable_throughput()->set_timed_tokens(state_.timed_tokens());
    run.mutable_throughput()->set_timed_ms(state_.timed_ms());
    run.mutable_throughput()->set_mark_time_ms(ToMillis(now_));
    *run.mutable_log() = state_.log();
    *run.mutable_chart() = state_.chart();
    run.mutable_iteration()->set_first_step(state_.furthest_step());
    if (progress_.status == "completed") run.set_end(v1::TrainingState::COMPLETED);
    if (progress_.status == "canceled") run.set_end(v1::TrainingState::CANCELED);
    // Only the holders matter, and a holder that is leaving would not be found again.
    for (const v1::PooledWorker& entry : state_.workers() | std::views::filter(&v1::PooledWorker::holds)) {
      v1::PooledWorker& holder = *run.mutable_workers()->add_workers();
      *holder.mutable_worker() = entry.worker();
      holder.set_holds(true);
    }
    ConvertWeights(*run.mutable_weights());
    ConvertArithmetic(run);
    ConvertPause(*run.mutable_pause());
    ConvertWhatIsDue(run);
    return run;
  }

 private:
  [[nodiscard]] std::int64_t StoredStep() const {
    const v1::CheckpointReference* newest = checkpoints_.Newest(INT64_MAX);
    return newest == nullptr ? state_.run().origin().step() : newest->step();
  }

  // The released workflow gave that checkpoint up on one worker's word, and has not deleted it yet.
  void ReturnToStoredStep() {
    state_.set_step(StoredStep());
    state_.set_furthest_step(std::max(state_.furthest_step(), StoredStep()));
    state_.set_lineage(state_.lineage() + 1);
    state_.clear_decision();
    state_.clear_recent_losses();
    state_.mutable_log()->clear_unlogged_steps();
    state_.mutable_log()->set_last_step(StoredStep());
  }

  void ConvertWeights(v1::WeightsState& weights) const {
    weights.set_step(state_.step());
    weights.set_furthest_step(state_.furthest_step());
    weights.set_lineage(state_.lineage());
    if (state_.has_decision()) *weights.add_islands()->mutable_decision() = state_.decision();
    *weights.mutable_recent_losses() = state_.recent_losses();
    weights.set_steps_recomputed(progress_.steps_recomputed);
    weights.set_irreproducible(!progress_.reproducible);
    if (progress_.gradient_norm) weights.set_gradient_norm(*progress_.gradient_norm);
    if (progress_.learning_rate) weights.set_learning_rate(*progress_.learning_rate);
  }

  // The released kinds of LibTorch's backend exist no longer, so the run must neither wait for them nor
  // expect their losses.
  void ConvertArithmetic(v1::TrainingState& run) const {
    const auto& kinds = state_.layer_kinds();
    if (kinds.empty() || run.end() != v1::TrainingState::OPEN) return;
    run.mutable_placement()->set_kind(kinds[0]);
    if (std::ranges::count(kinds, kinds[0]) < kinds.size()) run.mutable_weights()->set_irreproducible(true);
    if (std::ranges::none_of(kinds, [](const std::string& kind) { return kind.contains(", libtorch "); }))
      return;
    run.mutable_weights()->set_irreproducible(true);
    run.mutable_settings()->add_warnings(
        std::format("the run began under release 0.1, and goes on from step {} with this release's "
                    "arithmetic, whose last bits differ",
                    state_.step()));
  }

  void ConvertPause(v1::PauseState& pause) const {
    const bool halted = progress_.status == "paused" && !progress_.retrying;
    const std::string& reason = halted && !last_pause_.empty() ? last_pause_ : state_.pause_reason();
    pause.set_count(progress_.pauses);
    if (reason.empty()) return;
    pause.set_cause(reason == kReleasedOperatorsPause ? v1::PauseState::OPERATOR : v1::PauseState::FAULT);
    pause.set_reason(reason);
    pause.set_halted(halted);
  }

  // Today's loop begins with the next step, so what it would have asked for after the last one is owed.
  void ConvertWhatIsDue(v1::TrainingState& run) const {
    const std::int64_t step = state_.furthest_step();
    const Config config = Settings(*run.mutable_settings()).At(step);
    v1::ValidationState& validation = *run.mutable_validation();
    validation.set_step(std::min(state_.evaluated_step(), state_.step()));
    if (progress_.validation_loss && validation.step() == state_.evaluated_step())
      validation.set_loss(*progress_.validation_loss);
    if (step > state_.evaluated_step() && Validation::Configured(config, step))
      validation.set_asked_step(step);

    CheckpointSchedule schedule(*run.mutable_schedule());
    schedule.RestartClock(now_);
    if (state_.checkpoint_owed() > StoredStep()) schedule.Owe(state_.checkpoint_owed());
    if (step > StoredStep() && schedule.Configured(config.checkpoint, step, now_)) schedule.Owe(step);
    if (progress_.weights_sha256) schedule.RecordFinalDigest(step, *progress_.weights_sha256);
  }

  void OnPrepared(const v1::PrepareResult& prepared) {
    *state_.mutable_run() = prepared.run();
    state_.set_placement(prepared.last_placement());
    state_.mutable_log()->set_log_part(prepared.last_log_part());
    state_.set_step(StoredStep());
    state_.set_furthest_step(state_.step());
    state_.set_evaluated_step(state_.step());
  }

  // The released workflow gave the later steps up as soon as a rollback began.
  void OnRollback(std::int64_t step) {
    state_.clear_rollback_asked();
    committed_.clear();
    checkpoints_.DropAfter(step);
    log_.EndAt(step);
    chart_.EndAt(step);
    const std::int64_t kept =
        std::max<std::int64_t>(state_.recent_losses_size() - (state_.furthest_step() - step), 0);
    state_.mutable_recent_losses()->Truncate(static_cast<int>(kept));
    state_.set_furthest_step(step);
    for (v1::ConfigOverride& change : *state_.mutable_overrides())
      change.set_step(std::min(change.step(), step));
    state_.set_checkpoint_owed(step);
  }

  template <class Input>
  Input Enter(const Attributes& payload) {
    const auto input = MessageIn<Input>(payload);
    state_.set_placement(std::max(state_.placement(), input.key().placement()));
    state_.set_lineage(input.weights().lineage());
    return input;
  }

  v1::PooledWorker* EntryOf(SessionId session) {
    const auto found =
        std::ranges::find(*state_.mutable_workers(), session,
                          [](const v1::PooledWorker& entry) { return entry.worker().session(); });
    return found == state_.mutable_workers()->end() ? nullptr : &*found;
  }
  // The entry of the worker that the activity is pinned to, or null.
  v1::PooledWorker* EntryOf(const Attributes& activity) {
    return EntryOf(std::stoull(activity.at("session").get<std::string>(), nullptr, 16));
  }

  void OnScheduled(const Attributes& activity) {
    const std::string& type = types_[activity.at("seq")] = activity.at("activity_type");
    const Attributes input = activity.value("input", Attributes::object());
    if (type == kListHeldLayers.name) {
      if (const auto listing = Enter<v1::ListHeldLayersInput>(input); listing.has_decision())
        *state_.mutable_decision() = listing.decision();
    } else if (type == kLoad.name) {
      const auto load = Enter<v1::LoadInput>(input);
      v1::PooledWorker* entry = EntryOf(activity);
      if (entry == nullptr) return;
      entry->set_holds(true);
      const std::string& kind = entry->worker().arithmetic();
      const int layers = LayerCount(ParseConfig(nlohmann::json::parse(state_.run().config())).model);
      while (state_.layer_kinds_size() < layers) state_.add_layer_kinds(kind);
      for (auto layer = static_cast<int>(load.first_layer()); std::cmp_less(layer, load.end_layer()); ++layer)
        state_.set_layer_kinds(layer, kind);
    } else if (type == kRelease.name) {
      if (v1::PooledWorker* entry = EntryOf(activity)) entry->set_holds(false);
    } else if (type == kUpdate.name) {
      *state_.mutable_decision() = MessageIn<v1::UpdateInput>(input).decision();
    } else if (type == kEvaluate.name) {
      evaluating_ = MessageIn<v1::EvaluateInput>(input).step();
    } else if (type == kSnapshot.name) {
      const auto snapshot = Enter<v1::SnapshotInput>(input);
      checkpoints_.Begin(snapshot.folder());
      state_.set_checkpoint_owed(std::max(state_.checkpoint_owed(), snapshot.weights().version()));
    } else if (type == kFlush.name) {
      OnFlush(MessageIn<v1::FlushInput>(input));
    }
  }

  // The flush may not have been done, so its part of the log is written again.
  void OnFlush(const v1::FlushInput& flush) {
    erase_if(*catalog_.mutable_kept(), [&](const v1::KeptCheckpoint& kept) {
      return std::ranges::contains(flush.folders(), kept.reference().folder());
    });
    *catalog_.mutable_deletable() = flush.folders();
    v1::MetricsLogState& lines = *state_.mutable_log();
    lines.set_log(flush.log());
    if (lines.log_part() == flush.log_part()) return;
    lines.set_log_part(flush.log_part());
    lines.clear_unlogged_events();
    erase_if(*lines.mutable_unlogged_steps(), [&](const auto& line) { return line.step() <= StoredStep(); });
  }

  void OnCompleted(const std::string& type, const Attributes& result, bool shown) {
    if (type == kWatchWorkers.name) {
      for (const v1::StageWorker& worker : MessageIn<v1::WatchWorkersResult>(result).workers()) {
        if (EntryOf(worker.session()) == nullptr) *state_.add_workers()->mutable_worker() = worker;
      }
    } else if (type == kPrepare.name) {
      OnPrepared(MessageIn<v1::PrepareResult>(result));
    } else if (type == kCommitCheckpoint.name) {
      const v1::CheckpointReference checkpoint = MessageIn<v1::CommitCheckpointResult>(result).checkpoint();
      committed_[checkpoint.step()] = checkpoint;
      if (shown) return;
      Keep(checkpoint.step());
      progress_.checkpoint_step = checkpoint.step();
    }
  }

  void Keep(std::int64_t step) {
    if (const auto committed = committed_.extract(step))
      checkpoints_.Add(committed.mapped(),
                       validated_.contains(step) ? std::optional(validated_.at(step)) : std::nullopt);
  }

  void OnProgress(Progress next) {
    if (next.step < state_.step()) {
      // The released workflow logged a step again when it made it again.
      v1::MetricsLogState& lines = *state_.mutable_log();
      erase_if(*lines.mutable_unlogged_steps(), [&](const auto& line) { return line.step() > next.step; });
      lines.set_last_step(next.step);
      lines.set_last_validated_step(std::min(lines.last_validated_step(), next.step));
      state_.set_evaluated_step(std::min(state_.evaluated_step(), next.step));
      state_.set_lineage(state_.lineage() + 1);
      state_.clear_decision();
    } else if (next.step > state_.step() && next.loss) {
      if (next.step > state_.furthest_step()) state_.add_recent_losses(*next.loss);
      state_.set_furthest_step(std::max(state_.furthest_step(), next.step));
      if (log_.AddStep(now_, next.step, *next.loss, next.gradient_norm.value_or(0),
                       next.learning_rate.value_or(0)))
        chart_.AddStep(next.step, {.loss = *next.loss});
    } else if (evaluating_ == next.step && next.validation_loss &&
               next.validation_loss != progress_.validation_loss) {
      const double loss = validated_[next.step] = *next.validation_loss;
      if (log_.AddValidation(now_, next.step, loss)) chart_.AddValidationLoss(next.step, loss);
      checkpoints_.SetValidationLoss(next.step, loss);
      state_.set_evaluated_step(next.step);
    }
    state_.set_step(next.step);
    if (next.checkpoint_step) Keep(*next.checkpoint_step);
    progress_ = std::move(next);
  }

  void OnEvents(const std::string& recent) {
    v1::MetricsLogState& lines = *state_.mutable_log();
    lines.clear_recent_events();
    for (const std::string& line :
         std::vector<std::string>(absl::StrSplit(recent, '\n', absl::SkipEmpty()))) {
      lines.add_recent_events(line + '\n');
      const nlohmann::json event = nlohmann::json::parse(line);
      if (event.at("number") <= lines.event_count()) continue;
      lines.set_event_count(event.at("number"));
      lines.add_unlogged_events(line + '\n');
      OnEvent(event.at("event"), event);
    }
  }

  void OnEvent(const std::string& kind, const nlohmann::json& event) {
    if (kind == "set") {
      v1::ConfigOverride& change = *state_.add_overrides();
      change.set_step(event.at("after_step"));
      change.set_key(event.at("key").get<std::string>());
      change.set_value(event.at("value").dump());
    } else if (kind == "skip") {
      state_.add_skipped_steps(event.at("after_step"));
    } else if (kind == "rollback") {
      OnRollback(event.at("after_step"));
    } else if (kind == "pause") {
      last_pause_ = event.at("text");
    } else if (kind == "resume") {
      last_pause_.clear();
      state_.clear_pause_reason();
    } else if (kind == "recovery") {
      chart_.AddRecovery(event.at("at_step"), event.at("cause").get<std::string>());
    }
  }

  v1::ReleasedTrainingState state_;
  Progress progress_;
  v1::CatalogState catalog_;
  CheckpointCatalog checkpoints_{catalog_};
  MetricsLog log_{*state_.mutable_log()};
  Chart chart_{*state_.mutable_chart()};
  TimePoint now_;
  std::map<std::uint32_t, std::string> types_;  // Of the activities that have not been canceled, by number.
  std::map<std::int64_t, v1::CheckpointReference> committed_;  // Until the progress shows them.
  std::map<std::int64_t, double> validated_;
  std::optional<std::int64_t> evaluating_;
  std::string last_pause_;
};

}  // namespace

Request CarryOver(const std::vector<HistoryEvent>& history) {
  std::int64_t last_shown = 0;
  for (const HistoryEvent& event : history) {
    if (event.type == "WorkflowTaskCompleted") last_shown = event.attributes.at("through_event_id");
  }
  HistoryReader reader(StartOf(history.front().attributes));
  for (const HistoryEvent& event : history) reader.Read(event, event.id <= last_shown);
  return ToRequest(reader.Finish());
}

}  // namespace swarmflow::training
