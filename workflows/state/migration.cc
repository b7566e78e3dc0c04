#include "workflows/state/migration.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "activities/backends/libtorch/models/model_shape.h"
#include "common/repeated.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/contract.h"
#include "workflows/operator/steering.h"
#include "workflows/state/ledger.h"
#include "workflows/state/saved_run.h"

namespace swarmflow::training {
namespace {

using Attributes = nlohmann::ordered_json;

template <class Message>
Message MessageIn(const Attributes& payload) {
  std::string bytes;
  Message message;
  if (!absl::Base64Unescape(payload.value("protobuf", ""), &bytes) || !message.ParseFromString(bytes))
    throw DecodeError("the history has a payload that is not a " + std::string(message.GetTypeName()));
  return message;
}

// The state that the released workflow began this history with.
SavedRun StateAtStart(const Attributes& started) {
  nlohmann::json input = started.at("spec").at("input").at("json");
  if (input.contains("state")) input["state"] = {{"protobuf", input["state"]}};
  SavedRun saved = ReadInput(input, started.at("workflow_id"), started.at("run_id"));
  v1::RetiredTrainingState retired;
  std::ignore = retired.ParseFromString(saved.state.SerializeAsString());
  saved.state.DiscardUnknownFields();

  v1::CatalogState& catalog = *saved.state.mutable_checkpoints();
  CheckpointCatalog checkpoints(catalog);
  for (const v1::CheckpointReference& checkpoint : retired.checkpoints())
    checkpoints.Add(checkpoint, std::nullopt);
  if (retired.has_best()) checkpoints.Add(retired.best().checkpoint(), retired.best().loss());
  *catalog.mutable_deletable() = retired.deletable_folders();
  *catalog.mutable_unfinished() = retired.discarded_folders();
  saved.state.mutable_journal()->set_last_step(saved.state.step());
  saved.state.mutable_journal()->set_last_validated_step(saved.state.evaluated_step());
  return saved;
}

// Follows what the released workflow did, by what it asked of workers and by the progress and the events that
// it published.
class HistoryReader : private Ledger {
 public:
  explicit HistoryReader(SavedRun start) : Ledger(std::move(start.state), std::move(start.progress)) {}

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
      state.set_rollback_asked(fields.at("update").at("input").at("json"));
    if (event.type == "WorkflowSignaled" && shown && fields.at("name") == kControl.name &&
        fields.value("input", Attributes::object()).value("json", Attributes()) == "pause" &&
        state.pause_reason().empty())
      state.set_pause_reason(kOperatorsPause);
  }

  SavedRun Finish() {
    if (progress.status == "paused" && !progress.retrying && !last_pause_.empty())
      state.set_pause_reason(last_pause_);
    if (state.has_decision() && state.decision().step() + 1 != state.step()) state.clear_decision();
    if (StoredStep() > state.step()) {
      // The released workflow gave that checkpoint up on one worker's word, and has not deleted it yet.
      state.set_furthest_step(std::max(state.furthest_step(), StoredStep()));
      state.clear_recent_losses();
      GoBack();
      state.mutable_journal()->clear_unlogged_steps();
      state.mutable_journal()->set_last_step(state.step());
    }
    Reconfigure();
    // A checkpoint that was under way is written again, in the next placement.
    if (state.has_checkpoint_owed() && state.checkpoint_owed() <= StoredStep()) state.clear_checkpoint_owed();
    state.set_placed(false);
    // Only its holders matter, and one that is leaving would not be found again.
    EraseIf(*state.mutable_roster(), [](const v1::PooledWorker& entry) { return !entry.holds(); });
    for (v1::PooledWorker& entry : *state.mutable_roster()) {
      const v1::StageWorker worker = entry.worker();
      entry.Clear();
      *entry.mutable_worker() = worker;
      entry.set_holds(true);
    }
    state.clear_plan();
    state.clear_recovery();
    state.clear_failures();
    state.clear_doubted_step();
    state.clear_waiting_time_ms();
    state.clear_evaluated_batches();
    state.clear_evaluated_loss_sum();
    Mark(now_, /*counts=*/false);
    return {state, progress};
  }

 private:
  template <class Input>
  Input Enter(const Attributes& payload) {
    const auto input = MessageIn<Input>(payload);
    state.set_placement(std::max(state.placement(), input.key().placement()));
    state.set_lineage(input.weights().lineage());
    return input;
  }

  v1::PooledWorker* EntryOf(SessionId session) {
    const auto found = std::ranges::find(*state.mutable_roster(), session, [](const v1::PooledWorker& entry) {
      return entry.worker().session();
    });
    return found == state.mutable_roster()->end() ? nullptr : &*found;
  }
  // Of the worker that it is pinned to, or null.
  v1::PooledWorker* EntryOf(const Attributes& activity) {
    return EntryOf(std::stoull(activity.at("session").get<std::string>(), nullptr, 16));
  }

  void OnScheduled(const Attributes& activity) {
    const std::string& type = types_[activity.at("seq")] = activity.at("activity_type");
    const Attributes input = activity.value("input", Attributes::object());
    if (type == kListHeldLayers.name) {
      if (const auto listing = Enter<v1::ListHeldLayersInput>(input); listing.has_decision())
        *state.mutable_decision() = listing.decision();
    } else if (type == kLoad.name) {
      const auto load = Enter<v1::LoadInput>(input);
      v1::PooledWorker* entry = EntryOf(activity);
      if (entry == nullptr) return;
      entry->set_holds(true);
      const std::string& kind = entry->worker().arithmetic();
      while (state.layer_kinds_size() < LayerCount(config.model)) state.add_layer_kinds(kind);
      for (auto layer = static_cast<int>(load.first_layer()); std::cmp_less(layer, load.end_layer()); ++layer)
        state.set_layer_kinds(layer, kind);
    } else if (type == kRelease.name) {
      if (v1::PooledWorker* entry = EntryOf(activity)) entry->set_holds(false);
    } else if (type == kUpdate.name) {
      *state.mutable_decision() = MessageIn<v1::UpdateInput>(input).decision();
    } else if (type == kEvaluate.name) {
      evaluating_ = MessageIn<v1::EvaluateInput>(input).step();
    } else if (type == kSnapshot.name) {
      const auto snapshot = Enter<v1::SnapshotInput>(input);
      checkpoints.Begin(snapshot.folder());
      state.set_checkpoint_owed(std::max(state.checkpoint_owed(), snapshot.weights().version()));
    } else if (type == kFlush.name) {
      OnFlush(MessageIn<v1::FlushInput>(input));
    }
  }

  // It may not have been done, so its part of the log is written again.
  void OnFlush(const v1::FlushInput& flush) {
    v1::CatalogState& catalog = *state.mutable_checkpoints();
    EraseIf(*catalog.mutable_kept(), [&](const v1::KeptCheckpoint& kept) {
      return std::ranges::contains(flush.folders(), kept.reference().folder());
    });
    *catalog.mutable_deletable() = flush.folders();
    v1::MetricsLogState& lines = *state.mutable_journal();
    lines.set_log(flush.log());
    if (lines.log_part() == flush.log_part()) return;
    lines.set_log_part(flush.log_part());
    lines.clear_unlogged_events();
    EraseIf(*lines.mutable_unlogged_steps(), [&](const auto& line) { return line.step() <= StoredStep(); });
  }

  void OnCompleted(const std::string& type, const Attributes& result, bool shown) {
    if (type == kWatchWorkers.name) {
      for (const v1::StageWorker& worker : MessageIn<v1::WatchWorkersResult>(result).workers()) {
        if (EntryOf(worker.session()) == nullptr) *state.add_roster()->mutable_worker() = worker;
      }
    } else if (type == kPrepare.name) {
      RecordPrepared(MessageIn<v1::PrepareResult>(result), now_);
    } else if (type == kCommitCheckpoint.name) {
      const v1::CheckpointReference checkpoint = MessageIn<v1::CommitCheckpointResult>(result).checkpoint();
      committed_[checkpoint.step()] = checkpoint;
      if (shown) return;
      Keep(checkpoint.step());
      progress.checkpoint_step = checkpoint.step();
    }
  }

  void Keep(std::int64_t step) {
    if (const auto committed = committed_.extract(step))
      checkpoints.Add(committed.mapped(),
                      validated_.contains(step) ? std::optional(validated_.at(step)) : std::nullopt);
  }

  void OnProgress(Progress next) {
    if (next.step < state.step()) {
      // The released workflow logged a step again when it made it again.
      v1::MetricsLogState& lines = *state.mutable_journal();
      EraseIf(*lines.mutable_unlogged_steps(), [&](const auto& line) { return line.step() > next.step; });
      lines.set_last_step(next.step);
      lines.set_last_validated_step(std::min(lines.last_validated_step(), next.step));
      state.set_evaluated_step(std::min(state.evaluated_step(), next.step));
      state.set_lineage(state.lineage() + 1);
      state.clear_decision();
      state.clear_validation_loss();
    } else if (next.step > state.step() && next.loss) {
      if (next.step > state.furthest_step()) state.add_recent_losses(*next.loss);
      state.set_furthest_step(std::max(state.furthest_step(), next.step));
      state.clear_validation_loss();
      if (journal.AddStep(now_, next.step, *next.loss, next.gradient_norm.value_or(0),
                          next.learning_rate.value_or(0)))
        chart.AddLoss(next.step, *next.loss);
    } else if (evaluating_ == next.step && next.validation_loss &&
               next.validation_loss != progress.validation_loss) {
      const double loss = validated_[next.step] = *next.validation_loss;
      if (journal.AddValidation(now_, next.step, loss)) chart.AddValidationLoss(next.step, loss);
      checkpoints.SetValidationLoss(next.step, loss);
      state.set_validation_loss(loss);
      state.set_evaluated_step(next.step);
    }
    state.set_step(next.step);
    if (next.checkpoint_step) Keep(*next.checkpoint_step);
    progress = std::move(next);
  }

  void OnEvents(const std::string& recent) {
    v1::MetricsLogState& lines = *state.mutable_journal();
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
      v1::ConfigOverride& amendment = *state.add_amendments();
      amendment.set_step(event.at("after_step"));
      amendment.set_key(event.at("key").get<std::string>());
      amendment.set_value(event.at("value").dump());
    } else if (kind == "skip") {
      state.add_skipped_steps(event.at("after_step"));
    } else if (kind == "rollback") {
      state.clear_rollback_asked();
      committed_.clear();
      GiveUpStepsAfter(event.at("after_step"));
      state.set_checkpoint_owed(event.at("after_step"));
    } else if (kind == "pause") {
      last_pause_ = event.at("text");
    } else if (kind == "resume") {
      last_pause_.clear();
      state.clear_pause_reason();
    } else if (kind == "recovery") {
      chart.AddRecovery(event.at("at_step"), event.at("cause").get<std::string>());
    }
  }

  TimePoint now_;
  std::map<std::uint32_t, std::string> types_;  // Of the activities that have not been canceled, by number.
  std::map<std::int64_t, v1::CheckpointReference> committed_;  // Until the progress shows them.
  std::map<std::int64_t, double> validated_;
  std::optional<std::int64_t> evaluating_;
  std::string last_pause_;
};

}  // namespace

nlohmann::json CarryOver(const std::vector<HistoryEvent>& history) {
  std::int64_t last_shown = 0;
  for (const HistoryEvent& event : history) {
    if (event.type == "WorkflowTaskCompleted") last_shown = event.attributes.at("through_event_id");
  }
  HistoryReader reader(StateAtStart(history.front().attributes));
  for (const HistoryEvent& event : history) reader.Read(event, event.id <= last_shown);
  return WriteInput(reader.Finish());
}

}  // namespace swarmflow::training
