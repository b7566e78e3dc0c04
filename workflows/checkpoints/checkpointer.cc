#include "workflows/checkpoints/checkpointer.h"

#include "swarmflow/cleanup.h"
#include "training_sdk/config_json.h"
#include "training_sdk/model_layout.h"
#include "workflows/placement/planner.h"
#include "workflows/recovery/digests.h"

namespace swarmflow::training {
namespace {

using LayerOfIsland = std::pair<std::uint32_t, std::uint32_t>;

constexpr std::int64_t kMaxStepsBetweenCheckpoints = 4000;

}  // namespace

std::vector<Holding> HoldingsOf(const v1::Plan& plan) {
  std::vector<Holding> holdings;
  for (const v1::StagePlan& stage : StagesOf(plan))
    holdings.push_back(
        {stage.worker(),
         std::views::iota(stage.first_layer(), stage.end_layer()) | std::ranges::to<std::vector>(),
         stage.island()});
  return holdings;
}

bool AnyHas(const std::vector<Holding>& holdings, std::uint32_t island, std::uint32_t layer) {
  return std::ranges::any_of(holdings, [&](const Holding& holding) {
    return holding.island == island && std::ranges::contains(holding.layers, layer);
  });
}

std::set<std::uint32_t> Uncovered(const std::vector<Holding>& holdings, const Config& config) {
  std::set<std::uint32_t> islands;
  for (std::uint32_t island = 0; island < config.islands.count; ++island) {
    if (!std::ranges::all_of(std::views::iota(0, LayerCount(config.model)),
                             [&](int layer) { return AnyHas(holdings, island, layer); }))
      islands.insert(island);
  }
  return islands;
}

bool Checkpointer::Due() const {
  if (run_.weights.Lagging()) return false;
  const std::int64_t step = run_.weights.Step();
  const std::optional<std::int64_t> begun = Busy() ? begun_ : std::nullopt;
  if (run_.schedule.OwedBy(step) && begun < run_.schedule.Owed()) return true;
  const std::int64_t unsaved = step - begun.value_or(run_.StoredStep());
  // The loop asks for the checkpoints of new steps. Steps that are computed again follow the configuration.
  const bool configured =
      run_.weights.Behind() && run_.schedule.Configured(run_.GetConfig().checkpoint, step, run_.Now());
  return unsaved > 0 &&
         (configured || unsaved >= kMaxStepsBetweenCheckpoints ||
          run_.schedule.SinceLastBegan(run_.Now()) >= run_.workers.LongestUnsavedTime(run_.Now()));
}

std::string Checkpointer::Folder() const {
  return std::format("step-{:08}-p{}", run_.weights.Step(), run_.placement.Number());
}

bool Checkpointer::AlreadyWritten() const {
  return run_.Stored() != nullptr && run_.Stored()->folder() == Folder();
}

void Checkpointer::Begin(ActivityBatch& batch, const std::vector<Holding>& holdings) {
  v1::SnapshotInput common;
  common.set_folder(Folder());
  in_place_ = std::ranges::any_of(StagesOf(run_.placement.GetPlan()), &v1::StagePlan::saves_in_place);
  common.set_in_place(in_place_);
  run_.checkpoints.Begin(common.folder());
  run_.schedule.Owe(run_.weights.Step());
  run_.schedule.RestartClock(run_.Now());
  const IslandsConfig& islands = run_.GetConfig().islands;
  std::map<LayerOfIsland, std::vector<const Holding*>> holders;
  for (const Holding& holding : holdings) {
    for (const std::uint32_t layer : holding.layers) holders[{holding.island, layer}].push_back(&holding);
  }
  std::vector<Part> parts;
  for (const Holding& holding : holdings) {
    v1::SnapshotInput input = common;
    *input.mutable_key() = run_.Key(holding.island);
    *input.mutable_weights() = run_.weights.Id(holding.island);
    for (const std::uint32_t layer : holding.layers) {
      const std::vector<const Holding*>& replicas = holders.at({holding.island, layer});
      if (replicas.size() > 1) input.add_compared_layers(layer);
      // Replicas share the writing, and so do islands that of their shared weights.
      if (replicas[layer % replicas.size()] != &holding) continue;
      input.add_copied_layers(layer);
      if (islands.On() && layer % islands.count == holding.island) input.add_shared_layers(layer);
    }
    if (!holding.layers.empty())
      parts.push_back({holding.worker, input, batch.Add(holding.worker, holding.island, kSnapshot, input)});
  }
  begun_ = run_.weights.Step();
  validation_loss_ = run_.validation.LossAt(*begun_);
  placement_ = run_.placement.Number();
  fault_.reset();
  writer_ = run_.context.Spawn(Write(std::move(parts)));
}

Task<> Checkpointer::Write(std::vector<Part> parts) {
  const v1::StageWorker worker = parts.front().worker;
  const std::string folder = parts.front().input.folder();
  try {
    // What a failed attempt left may be what fills the disk.
    if (!run_.checkpoints.Deletable().empty()) co_await FlushOrWarn(worker);
    co_await Save(std::move(parts));
  } catch (const RecoverableFailure& failure) {
    fault_ = failure.fault;
    fault_->in_background = true;
    if (fault_->kind == Fault::Kind::kStoreTrouble) run_.checkpoints.Abandon(folder);
    co_return;
  }
  run_.pause.Unblock();
  run_.Republish();
  co_await FlushOrWarn(worker);
}

Task<> Checkpointer::Save(std::vector<Part> parts) {
  std::vector islands(run_.GetConfig().islands.count, LayerDigests(run_.GetConfig().model, "the replicas"));
  for (const Part& part : parts) {
    const v1::SnapshotResult taken = co_await ResultAt(part.worker, part.snapshot);
    islands.at(part.input.key().island()).Add(part.input.compared_layers(), taken.digests());
  }

  v1::CommitCheckpointInput commit;
  *commit.mutable_run() = run_.settings.Identity();
  commit.set_step(parts.front().input.weights().version());
  commit.set_folder(parts.front().input.folder());
  // Changes from after the step of a rollback will hold from that step.
  const Config config =
      run_.settings.At(commit.step() == run_.rollback.StepLimit() ? INT64_MAX : commit.step());
  commit.mutable_run()->set_config(ConfigToJson(config).dump());
  commit.set_provisional(run_.rollback.UnderWay() && commit.step() < run_.rollback.StepLimit());
  commit.set_stops_early(run_.finishing && commit.step() == run_.weights.FurthestStep() &&
                         commit.step() < config.steps);
  v1::SaveInput save;
  save.set_training_id(commit.run().training_id());
  save.set_folder(commit.folder());
  std::vector<Future<v1::SaveResult>> saves;
  for (const Part& part : parts) {
    save.set_island(part.input.key().island());
    saves.push_back(run_.context.Spawn(
        ResultAt(part.worker, run_.Ask(part.worker.session(), kSave, save, kStorePatience))));
  }
  // All are awaited even after a failure, so that a second attempt does not race the first.
  for (const Future<v1::SaveResult>& each : saves) co_await WhenAny(each);
  for (const Future<v1::SaveResult>& each : saves) commit.mutable_files()->MergeFrom(each.Get().files());

  const v1::StageWorker& committer = parts.front().worker;
  const v1::CommitCheckpointResult committed =
      co_await ResultAt(committer, run_.Ask(committer.session(), kCommitCheckpoint, commit, kStorePatience));
  if (run_.context.Canceled()) co_return;
  if (run_.RecordCheckpoint(committed.checkpoint(), validation_loss_)) run_.restart_loop = true;
  if (commit.stops_early() || commit.step() == config.steps)
    run_.schedule.RecordFinalDigest(commit.step(), committed.weights_sha256());
}

Task<std::expected<void, Fault>> Checkpointer::Flush(v1::StageWorker worker) {
  v1::FlushInput flush;
  *flush.mutable_run() = run_.settings.Identity();
  *flush.mutable_folders() = run_.checkpoints.Deletable();
  run_.log.FillIn(flush);
  const IslandsConfig& islands = run_.GetConfig().islands;
  if (flush.log().empty() && flush.folders().empty() && !(islands.On() && run_.closing)) co_return {};
  if (islands.On()) {
    // An island that goes back needs those that are merged after the checkpoint. An ended run needs none.
    flush.mutable_oldest_needed()->set_lineage(run_.weights.Lineage());
    flush.mutable_oldest_needed()->set_step(
        run_.closing ? INT64_MAX : std::max<std::int64_t>(run_.StoredStep() - islands.delay, 0));
  }
  const auto done = co_await Try(run_.Ask(worker.session(), kFlush, flush, kStorePatience));
  if (!done) co_return std::unexpected(FaultAt(worker, done.error()));
  run_.log.Written();
  for (const std::string& folder : flush.folders()) run_.checkpoints.Deleted(folder);
  co_return {};
}

// What cannot be done now is tried again with the next checkpoint.
Task<> Checkpointer::FlushOrWarn(v1::StageWorker worker) {
  if (const auto done = co_await Flush(std::move(worker)); !done)
    run_.context.Log(LogLevel::kWarning, "{}", done.error().Message());
}

void Checkpointer::BeginFlush(const v1::StageWorker& worker) {
  if (Busy()) return;
  begun_.reset();
  writer_ = run_.context.Spawn(FlushOrWarn(worker));
}

Task<> Checkpointer::BeginNow(std::vector<Holding> holdings) {
  ActivityBatch batch(run_);
  Begin(batch, holdings);
  co_await batch.Finish(run_.Stall());
}

Task<> Checkpointer::SaveNow(std::vector<Holding> holdings) {
  co_await BeginNow(std::move(holdings));
  co_await Wait();
  ThrowFailure();
}

Task<> Checkpointer::Wait() {
  co_await run_.context.Until([this] { return !Busy(); });
}

Task<> Checkpointer::WaitAndSaySo(std::function<bool()> unless) {
  const auto over = [this, unless] { return !Busy() || unless(); };
  if (over() || co_await run_.context.Until(over, kLeastExplainedWait)) co_return;
  const bool says = !run_.pause.Blocked();
  if (says) run_.Publish("waiting for the store at " + run_.GetConfig().checkpoint.dir);
  co_await run_.context.Until(over);
  if (says) run_.Publish();
}

void Checkpointer::Abandon() {
  if (writer_) writer_->Cancel();
  begun_.reset();
}

void Checkpointer::ThrowFailure() {
  const std::optional<Fault> fault = std::exchange(fault_, std::nullopt);
  if (fault && placement_ == run_.placement.Number() && fault->kind != Fault::Kind::kCanceled)
    throw RecoverableFailure(*fault);
}

}  // namespace swarmflow::training
