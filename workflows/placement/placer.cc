#include "workflows/placement/placer.h"

#include <absl/strings/str_join.h>

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "training_sdk/model_layout.h"
#include "workflows/recovery/recovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// How long a placement waits for workers that it could do without: for their checks, for the answer of one
// that is probably gone, and for that of any other.
constexpr Duration kCheckPatience = 4s;
constexpr Duration kGonePatience = 100ms;
constexpr Duration kListingPatience = 30s;
// The limit for any of those waits, and for a checkpoint that is under way, while a worker waits to leave.
constexpr Duration kHurriedPatience = 1s;
constexpr Duration kReleasePatience = 3s;
// Without a plan, memory that another run frees is noticed within this.
constexpr Duration kLookAgain = 5s;

// Tells the two ends of the model where the other is.
void AddTiedEnds(v1::LoadInput& load, const v1::Plan& plan, const v1::PipelinePlan& pipeline, int stage) {
  const int last = pipeline.stages_size() - 1;
  if (stage == 0 && last > 0) load.set_head_address(pipeline.stages(last).worker().address());
  if (stage != last) return;
  for (const v1::PipelinePlan& each : plan.pipelines()) {
    if (&each != &pipeline || last > 0) load.add_embedding_addresses(each.stages(0).worker().address());
  }
}

// Whether every stage has each of its layers, or can copy it.
bool CanLoad(const v1::Plan& plan, const std::vector<Holding>& holdings,
             const std::vector<Holding>& sources) {
  return std::ranges::all_of(HoldingsOf(plan), [&](const Holding& wanted) {
    const auto own = std::ranges::find(holdings, wanted.worker.session(),
                                       [](const Holding& each) { return each.worker.session(); });
    return std::ranges::all_of(wanted.layers, [&](std::uint32_t layer) {
      return AnyHas(sources, layer) || (own != holdings.end() && std::ranges::contains(own->layers, layer));
    });
  });
}

// The workers that have no room to load their new layers beside those that they are to give up.
std::set<SessionId> Overfull(const Run& run, const v1::Plan& plan, const std::vector<Holding>& holdings) {
  const Manifest& model = run.settings.Model();
  std::set<SessionId> overfull;
  for (const Holding& holding : holdings) {
    const v1::StagePlan* stage = StageOf(plan, holding.worker.session());
    if (stage == nullptr) continue;
    std::uint64_t bytes = 0;
    for (std::uint32_t layer = 0; layer < model.layers.size(); ++layer)
      bytes += Holds(*stage, layer) || std::ranges::contains(holding.layers, layer)
                   ? HeldBytes(model.layers[layer])
                   : 0;
    if (bytes > OfferedBytes(run, holding.worker)) overfull.insert(holding.worker.session());
  }
  return overfull;
}

// Whether some layer would be only on workers that have not been training it.
bool MovesEveryCopy(const v1::Plan& from, const v1::Plan& to) {
  std::set<std::uint32_t> all;
  std::set<std::uint32_t> staying;
  for (const Holding& holding : HoldingsOf(to)) {
    const v1::StagePlan* before = StageOf(from, holding.worker.session());
    for (const std::uint32_t layer : holding.layers) {
      all.insert(layer);
      if (before != nullptr && Holds(*before, layer)) staying.insert(layer);
    }
  }
  return staying != all;
}

std::string Describe(const ModelConfig& model, const v1::Plan& plan) {
  std::vector<std::string> pipelines;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    std::vector<std::string> stages;
    for (const v1::StagePlan& stage : pipeline.stages())
      stages.push_back(
          LayerNames(model, static_cast<int>(stage.first_layer()), static_cast<int>(stage.end_layer())) +
          " on " + stage.worker().name());
    pipelines.push_back(absl::StrJoin(stages, ", "));
  }
  return absl::StrJoin(pipelines, "; ");
}

}  // namespace

bool Placer::Due() const {
  if (!run_.placement.Live() || rebalancer_.Ready()) return true;
  const bool alone = std::ranges::distance(StagesOf(run_.placement.GetPlan())) == 1;
  return std::ranges::any_of(StagesOf(run_.placement.GetPlan()), [&](const v1::StagePlan& stage) {
    const Entry* entry = run_.workers.Find(stage.worker().session());
    return entry == nullptr || entry->leaving() || entry->status() == Entry::UNFIT ||
           entry->status() == Entry::QUARANTINED || (entry->status() == Entry::UNREACHABLE && !alone);
  });
}

Task<> Placer::Place() {
  run_.placement.End();
  rebalancer_.Reset();
  const auto checked = [&] {
    return !run_.workers.Any(
        [](const Entry& entry) { return IsStaying(entry) && entry.status() == Entry::UNCHECKED; });
  };
  if (!checked())
    co_await run_.context.Until([&] { return checked() || run_.workers.HasLeavers(); }, kCheckPatience);
  if (!checked() && run_.workers.HasLeavers()) co_await run_.context.Until(checked, kHurriedPatience);

  std::vector<Holding> holdings = co_await ListHeldLayers();
  if (run_.HasUnsavedSteps() && !Covers(holdings, run_.GetConfig())) {
    co_await checkpointer_.WaitAndSaySo();
    if (run_.HasUnsavedSteps()) {
      FallBackToStore(run_);
      holdings.clear();
    }
  }
  std::vector<Holding> sources = holdings;
  std::erase_if(sources, [&](const Holding& holding) {
    const Entry* entry = run_.workers.Find(holding.worker.session());
    return entry == nullptr || entry->status() == Entry::UNREACHABLE;
  });

  const Duration waited = run_.placement.Waited(run_.Now());
  std::optional<v1::Plan> plan = ChoosePlan(/*any_kind=*/false);
  if (!plan && waited >= std::chrono::seconds(run_.GetConfig().placement.wait_seconds))
    plan = ChoosePlan(/*any_kind=*/true);
  // With no plan, the run may wait a long time with unsaved steps. Checkpoint first, provided that a worker
  // that holds the layers can reach the store.
  const bool store_in_sight =
      run_.workers.Any([](const Entry& entry) { return entry.holds() && entry.status() == Entry::FIT; });
  const std::set<SessionId> overfull = plan ? Overfull(run_, *plan, holdings) : std::set<SessionId>();
  if (plan ? !CanLoad(*plan, holdings, sources) || !overfull.empty()
           : run_.workers.HasLeavers() || store_in_sight) {
    co_await checkpointer_.WaitAndSaySo();
    if (run_.HasUnsavedSteps()) co_await checkpointer_.SaveNow(holdings);
  }
  if (!plan) {
    co_await Release([](const Entry& entry) { return entry.leaving(); });
    co_await WaitForWorkers();
    co_return;
  }
  if (!overfull.empty()) {
    // The next placement loads their layers from the store.
    co_await Release([&](const Entry& entry) { return overfull.contains(entry.worker().session()); });
    co_return;
  }
  run_.placement.EndWaiting();
  if (run_.HasUnsavedSteps()) plan = co_await SaveOnlyCopies(std::move(*plan), holdings);
  co_await Load(std::move(*plan), std::move(sources));
  releasing_ = run_.context.Spawn(Release([this](const Entry& entry) {
    return StageOf(run_.placement.GetPlan(), entry.worker().session()) == nullptr;
  }));
}

Task<std::vector<Holding>> Placer::ListHeldLayers() {
  run_.placement.BeginNext();
  v1::ListHeldLayersInput input;
  *input.mutable_key() = run_.Key();
  *input.mutable_run() = run_.settings.Identity();
  *input.mutable_weights() = run_.weights.Id();
  if (const v1::Decision* decision = run_.weights.LastDecision()) *input.mutable_decision() = *decision;
  if (checkpointer_.HoldsUpUpdate()) checkpointer_.Abandon();  // This update would spoil it.
  run_.weights.TakeUnsentDecision();

  std::vector<std::pair<v1::StageWorker, Future<v1::ListHeldLayersResult>>> silent;
  for (const Entry& entry : run_.workers.Entries()) {
    const bool usable = IsStaying(entry) && entry.status() != Entry::UNFIT;
    if (entry.status() == Entry::QUARANTINED || (!usable && !entry.holds())) continue;
    run_.workers.MarkHolding(entry.worker().session());
    silent.emplace_back(entry.worker(), run_.Ask(entry.worker().session(), kListHeldLayers, input));
  }

  std::vector<Holding> holdings;
  const auto probably_gone = [&](const auto& asked) {
    const Entry* entry = run_.workers.Find(asked.first.session());
    return entry == nullptr || entry->absent() || entry->status() == Entry::UNREACHABLE ||
           entry->status() == Entry::BACKING_OFF;
  };
  const auto patience = [&] {
    if (run_.HasUnsavedSteps() && !Covers(holdings, run_.GetConfig()))
      return std::max<Duration>(run_.Stall(), kListingPatience);
    return std::ranges::all_of(silent, probably_gone) ? kGonePatience
           : run_.workers.HasLeavers()                ? kHurriedPatience
                                                      : kListingPatience;
  };
  const auto answered = [](const auto& asked) { return asked.second.Ready(); };
  for (const TimePoint began = run_.Now(); !silent.empty() && run_.Now() < began + patience();) {
    const Duration before = patience();
    co_await run_.context.Until([&] { return std::ranges::any_of(silent, answered) || patience() != before; },
                                began + before - run_.Now());
    for (const auto& [worker, answer] : silent | std::views::filter(answered))
      TakeAnswer(worker, answer, holdings);
    std::erase_if(silent, answered);
  }
  for (const auto& [worker, answer] : silent) {
    answer.Cancel();
    const Entry* entry = run_.workers.Find(worker.session());
    if (entry == nullptr || entry->absent() || entry->status() == Entry::UNREACHABLE) NoteLoss(run_, worker);
    if (entry != nullptr && entry->status() <= Entry::FIT)
      run_.workers.Demote(worker.session(), Entry::UNFIT, "it does not answer", run_.Now());
  }
  co_return holdings;
}

void Placer::TakeAnswer(const v1::StageWorker& worker, const Future<v1::ListHeldLayersResult>& answer,
                        std::vector<Holding>& holdings) {
  try {
    const v1::ListHeldLayersResult result = answer.Get();
    holdings.push_back({worker, {result.layers().begin(), result.layers().end()}});
    run_.workers.SetMemory(worker.session(), result.memory_bytes(), result.host_memory_bytes());
    if (result.leaving()) run_.workers.MarkLeaving(worker.session());
  } catch (const ActivityError& error) {
    if (error.Cause().kind != Failure::Kind::kWorkerLost) {
      run_.workers.Demote(worker.session(), Entry::UNFIT, error.Cause().message, run_.Now());
      return;
    }
    NoteLoss(run_, worker);
    run_.workers.Remove(worker.session(), run_.Now());
  }
}

std::optional<v1::Plan> Placer::ChoosePlan(bool any_kind) const {
  for (const std::vector<Candidate>& candidates : run_.workers.Choices(run_.GetConfig(), run_.Now())) {
    Planner planner = run_.PlannerFor(candidates);
    if (any_kind) planner.kind.clear();
    if (auto plan = planner.Make()) return plan;
  }
  return std::nullopt;
}

Task<v1::Plan> Placer::SaveOnlyCopies(v1::Plan plan, std::vector<Holding> holdings) {
  const v1::Plan before = run_.placement.GetPlan();
  const auto without = [&](auto dropped) {
    std::vector<Holding> rest = holdings;
    std::erase_if(rest, [&](const Holding& holding) { return dropped(holding.worker.session()); });
    return rest;
  };
  // A worker that has only followed has yet to show that it can hold layers, and may be far from the store.
  std::vector<Holding> savers = without([&](SessionId worker) { return StageOf(before, worker) == nullptr; });
  if (!Covers(savers, run_.GetConfig())) savers = holdings;

  const auto leaves = [&](SessionId worker) {
    const Entry* entry = run_.workers.Find(worker);
    return entry == nullptr || entry->leaving();
  };
  if (!Covers(without(leaves), run_.GetConfig())) {
    // Time is short, and either of saving and copying may be the slow one, so the two race.
    co_await run_.context.Until([this] { return !checkpointer_.Busy(); }, kHurriedPatience);
    if (!checkpointer_.Busy() && run_.HasUnsavedSteps()) co_await checkpointer_.BeginNow(savers);
    co_return plan;
  }
  if (!MovesEveryCopy(before, plan)) co_return plan;
  co_await checkpointer_.WaitAndSaySo();
  if (!run_.HasUnsavedSteps()) co_return plan;
  try {
    co_await checkpointer_.SaveNow(savers);
    co_return plan;
  } catch (const RecoverableFailure& failure) {
    if (failure.fault.kind == Fault::Kind::kWrongWeights) throw;
  }
  const auto serves = [&](const v1::StagePlan& stage) {
    const Entry* entry = run_.workers.Find(stage.worker().session());
    return entry != nullptr && IsStaying(*entry) && entry->status() <= Entry::FIT;
  };
  // The checkpoint stays owed, so the next batch meets the failure again.
  co_return !before.pipelines().empty() && std::ranges::all_of(StagesOf(before), serves) ? before : plan;
}

Task<> Placer::Load(v1::Plan plan, std::vector<Holding> sources) {
  v1::LoadInput common;
  *common.mutable_run() = run_.settings.Identity();
  *common.mutable_weights() = run_.weights.Id();
  if (!run_.HasUnsavedSteps()) {
    *common.mutable_checkpoint() = run_.Stored() == nullptr ? v1::CheckpointReference() : *run_.Stored();
  }
  const std::vector<Holding> replicas = HoldingsOf(plan);
  ActivityBatch batch(run_);
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    for (int i = 0; i < pipeline.stages_size(); ++i) {
      const v1::StagePlan& stage = pipeline.stages(i);
      v1::LoadInput load = common;
      load.set_first_layer(stage.first_layer());
      load.set_end_layer(stage.end_layer());
      load.set_first_lane(pipeline.first_lane());
      load.set_end_lane(pipeline.end_lane());
      load.set_window(stage.window());
      load.set_deferrals(stage.deferrals());
      load.set_recompute(stage.recompute());
      load.set_memory_bytes(stage.memory_bytes());
      load.set_host_memory_bytes(stage.host_memory_bytes());
      if (i > 0) load.set_previous_address(pipeline.stages(i - 1).worker().address());
      if (i + 1 < pipeline.stages_size()) load.set_next_address(pipeline.stages(i + 1).worker().address());
      if (run_.GetConfig().SharesTiedWeight()) AddTiedEnds(load, plan, pipeline, i);
      AddHolders(*load.mutable_replicas(), replicas, stage);
      AddHolders(*load.mutable_sources(), sources, stage);
      batch.Add(stage.worker(), kLoad, load);
      NoteGivenLayers(run_, stage);
    }
  }
  if (!run_.pause.Halted() && !run_.pause.Blocked())
    run_.Publish(std::format("loading the weights of step {}", run_.weights.Step()));
  co_await batch.Finish(run_.Stall());

  const bool same_kind = run_.placement.RecordLoaded(std::move(plan));
  run_.Note("placement", Describe(run_.GetConfig().model, run_.placement.GetPlan()),
            {{"placement", run_.placement.Number()}});
  if (!same_kind && run_.weights.Reproducible()) {
    run_.weights.LoseReproducibility();
    run_.Note("arithmetic",
              "the run uses more than one kind of arithmetic, so its bits cannot be reproduced");
  }
  NotePlaced(run_);
}

Task<> Placer::WaitForWorkers() {
  run_.placement.BeginWaiting(run_.Now());
  if (run_.Stopping()) co_return;
  const std::vector<Candidate> candidates =
      run_.workers.Choices(run_.GetConfig(), run_.Now()).at(WorkerPool::kEveryUsableWorker);
  const Planner planner = run_.PlannerFor(candidates);
  const bool waits_for_kind = ChoosePlan(/*any_kind=*/true).has_value();
  for (const Candidate& candidate : candidates) {
    if (!planner.Admits(candidate))
      run_.workers.SetIdleReason(candidate.worker.session(), planner.WhyIdle(candidate),
                                 !planner.Admits(candidate));
  }
  const std::vector<Progress::Excluded> excluded =
      run_.workers.Excluded(run_.Now(), run_.RequiredKind().empty());
  if (waits_for_kind) {
    run_.Publish(
        std::format("waiting up to {} (placement.wait_seconds) for workers with the run's kind of "
                    "arithmetic; set placement.arithmetic=any to go on now",
                    FormatDuration(std::chrono::seconds(run_.GetConfig().placement.wait_seconds))));
  } else if (!candidates.empty()) {
    run_.Publish("waiting for memory: " + planner.WhyNothingFits());
  } else if (!excluded.empty()) {
    BlockOn(run_, std::format("worker {}: {}", excluded.front().worker, excluded.front().reason));
  } else {
    run_.Publish("waiting for a worker that runs stages");
  }
  const std::string before = SummaryOfChoices(run_);
  const auto news = [&] {
    return SummaryOfChoices(run_) != before ||
           run_.workers.Excluded(run_.Now(), run_.RequiredKind().empty()).size() != excluded.size() ||
           run_.Stopping() || run_.rollback.Asked() || run_.HistoryIsLong() || run_.workers.HasLeavers();
  };
  if (candidates.empty()) {
    co_await run_.context.Until(news);
  } else {
    co_await run_.context.Until(news, kLookAgain);
  }
}

Task<> Placer::LetLeaversGo() {
  if (run_.HasUnsavedSteps()) co_await Place();
  run_.placement.End();
  co_await Release([](const Entry& entry) { return entry.leaving(); });
}

Task<> Placer::Settle() {
  if (releasing_) co_await WhenAny(*releasing_);
}

Task<> Placer::ReleaseAll() {
  co_await Release([](const Entry& /*entry*/) { return true; });
}

Task<> Placer::Release(std::function<bool(const Entry&)> chosen) {
  const v1::StageKey key = run_.Key();
  co_await checkpointer_.Wait();  // A checkpoint may be being written from these workers' snapshots.
  if (key.placement() != run_.placement.Number()) co_return;
  std::vector<Future<void>> releases;
  for (const Entry& entry : run_.workers.Entries()) {
    if (!entry.holds() || !chosen(entry)) continue;
    run_.workers.Release(entry.worker().session());
    const Future<void> release = run_.Ask(entry.worker().session(), kRelease, key, kReleasePatience);
    if (!entry.absent()) releases.push_back(release);
  }
  for (const Future<void>& release : releases) co_await WhenAny(release);
}

}  // namespace swarmflow::training
