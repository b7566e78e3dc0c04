#include "workflows/placement/placer.h"

#include <absl/strings/str_join.h>

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "training_sdk/model_layout.h"
#include "workflows/recovery/recovery.h"
#include "workflows/workers/discovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = WorkerPool::Entry;

// How long a placement waits for the checks of workers that it could do without, and for the measurement of
// links.
constexpr Duration kCheckPatience = 4s;
constexpr Duration kMeasurementPatience = 5s;
constexpr Duration kReleasePatience = 3s;
// Without a plan, memory that another run frees is noticed within this.
constexpr Duration kLookAgain = 5s;

// Tells the two ends of the model where the other is.
void AddTiedEnds(v1::LoadInput& load, const v1::Plan& island, const v1::PipelinePlan& pipeline, int stage) {
  const int last = pipeline.stages_size() - 1;
  if (stage == 0 && last > 0) load.set_head_address(pipeline.stages(last).worker().address());
  if (stage != last) return;
  for (const v1::PipelinePlan& each : island.pipelines())
    load.add_embedding_addresses(&each == &pipeline && last == 0 ? "" : each.stages(0).worker().address());
}

void AddReplicas(v1::LoadInput& load, const v1::Plan& island, const v1::StagePlan& stage) {
  for (std::uint32_t rank = 0; const v1::PipelinePlan& pipeline : island.pipelines()) {
    for (const v1::StagePlan& other : pipeline.stages()) {
      v1::Holder replica;
      replica.set_address(other.worker().address());
      replica.set_rank(rank);
      for (std::uint32_t layer = other.first_layer(); layer < other.end_layer(); ++layer) {
        if (Holds(stage, layer)) replica.add_layers(layer);
      }
      if (&other == &stage) load.set_rank(rank);
      if (&other != &stage && !replica.layers().empty()) *load.add_replicas() = std::move(replica);
    }
    ++rank;
  }
}

// For the stage with this index in a pipeline of `island`.
v1::LoadInput LoadInputOf(const Run& run, const v1::Plan& island, const v1::PipelinePlan& pipeline,
                          int index) {
  const v1::StagePlan& stage = pipeline.stages(index);
  v1::LoadInput load;
  *load.mutable_run() = run.settings.Identity();
  *load.mutable_weights() = run.weights.Id(stage.island());
  if (!run.HasUnsavedSteps(stage.island()))
    *load.mutable_checkpoint() = run.Stored() == nullptr ? v1::CheckpointReference() : *run.Stored();
  load.set_first_layer(stage.first_layer());
  load.set_end_layer(stage.end_layer());
  load.set_first_lane(pipeline.first_lane());
  load.set_end_lane(pipeline.end_lane());
  load.set_window(stage.window());
  load.set_deferrals(stage.deferrals());
  load.set_recompute(stage.recompute());
  load.set_memory_bytes(stage.memory_bytes());
  load.set_host_memory_bytes(stage.host_memory_bytes());
  if (index > 0) load.set_previous_address(pipeline.stages(index - 1).worker().address());
  if (index + 1 < pipeline.stages_size())
    load.set_next_address(pipeline.stages(index + 1).worker().address());
  if (run.GetConfig().SharesTiedWeight()) AddTiedEnds(load, island, pipeline, index);
  AddReplicas(load, island, stage);
  return load;
}

// Whether every stage has each of its layers, or can copy it, or finds it in the store.
bool CanLoad(const Run& run, const v1::Plan& plan, const std::vector<Holding>& holdings,
             const std::vector<Holding>& sources) {
  return std::ranges::all_of(StagesOf(plan), [&](const v1::StagePlan& stage) {
    std::vector<Holding> near = SourcesFor(run.GetConfig(), sources, stage);
    near.append_range(holdings | std::views::filter([&](const Holding& each) {
                        return each.worker.session() == stage.worker().session();
                      }));
    return !run.HasUnsavedSteps(stage.island()) ||
           std::ranges::all_of(std::views::iota(stage.first_layer(), stage.end_layer()),
                               [&](std::uint32_t layer) { return AnyHas(near, stage.island(), layer); });
  });
}

// The workers that have no room to load their new layers beside those that they are to give up.
std::set<SessionId> Overfull(const Run& run, const v1::Plan& plan, std::vector<Holding> holdings) {
  std::erase_if(holdings, [](const Holding& holding) { return holding.layers.empty(); });
  std::set<SessionId> holders;
  for (const Holding& holding : holdings) holders.insert(holding.worker.session());
  holdings.append_range(HoldingsOf(plan));
  std::set<std::tuple<SessionId, std::uint32_t, std::uint32_t>> counted;
  std::map<SessionId, std::uint64_t> bytes;
  std::set<SessionId> overfull;
  for (const auto& [worker, layers, island] : holdings) {
    if (!holders.contains(worker.session()) || StageOf(plan, worker.session()) == nullptr) continue;
    for (const std::uint32_t layer : layers) {
      if (counted.emplace(worker.session(), island, layer).second)
        bytes[worker.session()] += BytesToHold(run, worker, layer);
    }
    if (bytes[worker.session()] > OfferedBytes(run, worker)) overfull.insert(worker.session());
  }
  return overfull;
}

// Whether some layer would be only on workers that have not been training it.
bool MovesEveryCopy(const Config& config, const v1::Plan& from, const v1::Plan& to) {
  std::vector<Holding> staying = HoldingsOf(to);
  for (Holding& holding : staying) {
    const v1::StagePlan* before = StageOf(from, holding.worker.session(), holding.island);
    std::erase_if(holding.layers,
                  [&](std::uint32_t layer) { return before == nullptr || !Holds(*before, layer); });
  }
  return !Covers(staying, config);
}

int KeptLaneCount(const v1::BegunStep& step) {
  return std::ranges::fold_left(step.shares() | std::views::transform(&v1::LaneShare::kept_size), 0,
                                std::plus());
}

bool IsLeaving(const Entry& entry, std::uint32_t /*island*/) { return entry.leaving(); }

std::string Describe(const Config& config, const v1::Plan& plan) {
  std::vector<std::string> pipelines;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    const std::string& zone = pipeline.stages(0).worker().zone();
    std::vector<std::string> stages;
    for (const v1::StagePlan& stage : pipeline.stages())
      stages.push_back(LayerNames(config.model, static_cast<int>(stage.first_layer()),
                                  static_cast<int>(stage.end_layer())) +
                       " on " + stage.worker().name());
    pipelines.push_back((config.islands.On() ? IslandName(IslandOf(pipeline), zone) + ": " : "") +
                        absl::StrJoin(stages, ", "));
  }
  return absl::StrJoin(pipelines, "; ");
}

}  // namespace

bool Placer::Due() const {
  if (!run_.placement.Live() || rebalancer_.Ready() || run_.placement.HasBegunAnother(run_.NextComputation()))
    return true;
  const v1::Plan& plan = run_.placement.GetPlan();
  return std::ranges::any_of(StagesOf(plan), [&](const v1::StagePlan& stage) {
    const auto alone = [&] {
      return std::ranges::count(StagesOf(plan), stage.island(), &v1::StagePlan::island) == 1;
    };
    const Entry* entry = run_.workers.Find(stage.worker().session());
    return entry == nullptr || entry->leaving() || entry->status() == Entry::UNFIT ||
           entry->status() == Entry::QUARANTINED || (entry->status() == Entry::UNREACHABLE && !alone());
  });
}

Task<> Placer::ConsiderJoiners() {
  const auto fit = [this] { return std::ranges::count(run_.workers.Entries(), Entry::FIT, &Entry::status); };
  while (true) {
    const auto before = fit();
    co_await run_.context.Until([&] { return fit() != before; });
    if (fit() < before) continue;
    if (run_.computing_new_step && !run_.Stopping() && run_.weights.Step() + 1 < run_.GetConfig().steps)
      ConsiderMoving();
  }
}

Task<> Placer::Place() {
  const bool repairs =
      !run_.placement.Live() && !run_.placement.Waiting() && !run_.placement.GetPlan().pipelines().empty();
  run_.placement.End();
  rebalancer_.Reset();
  if (repairs) co_await LookForWorkers(run_);
  const auto checked = [&] {
    return !run_.workers.Any(
        [](const Entry& entry) { return IsStaying(entry) && entry.status() == Entry::UNCHECKED; });
  };
  if (!checked())
    co_await run_.context.Until([&] { return checked() || run_.workers.HasLeavers(); }, kCheckPatience);
  if (!checked() && run_.workers.HasLeavers()) co_await run_.context.Until(checked, kHurriedPatience);

  if (checkpointer_.HoldsUpUpdate()) checkpointer_.Abandon();  // The listing's update would spoil it.
  auto [holdings, kept] = co_await ListHeldLayers(run_);
  if (!LostIslands(run_, holdings).empty()) co_await checkpointer_.WaitAndSaySo();
  if (const std::set<std::uint32_t> lost = LostIslands(run_, holdings); !lost.empty()) {
    FallBackToStore(run_, lost);
    std::erase_if(holdings, [this](const Holding& holding) { return !run_.HasUnsavedSteps(holding.island); });
    kept.clear();
  }
  std::optional<v1::Plan> plan = co_await ChooseMeasuredPlan({holdings, kept});
  std::vector<Holding> sources = holdings;
  std::erase_if(sources, [&](const Holding& holding) {
    const Entry* entry = run_.workers.Find(holding.worker.session());
    return entry == nullptr || entry->status() == Entry::UNREACHABLE;
  });

  // With no plan, the run may wait a long time with unsaved steps. Checkpoint first, provided that a worker
  // that holds the layers can reach the store.
  const bool store_in_sight =
      run_.workers.Any([](const Entry& entry) { return entry.holds() && entry.status() == Entry::FIT; });
  const std::set<SessionId> overfull = plan ? Overfull(run_, *plan, holdings) : std::set<SessionId>();
  const bool needs_store = plan && !CanLoad(run_, *plan, holdings, sources);
  if (plan ? needs_store || !overfull.empty() : run_.workers.HasLeavers() || store_in_sight) {
    co_await checkpointer_.WaitAndSaySo();
    if (run_.CanSaveSteps()) co_await checkpointer_.SaveNow(holdings);
  }
  if (needs_store && run_.weights.Lagging()) {
    co_await WaitForHoldersOrGoBack();
    co_return;
  }
  if (!plan) {
    co_await Release(IsLeaving);
    co_await WaitForWorkers();
    co_return;
  }
  if (!overfull.empty()) {
    // The next placement loads their layers from the store.
    co_await Release([&](const Entry& entry, std::uint32_t /*island*/) {
      return overfull.contains(entry.worker().session());
    });
    co_return;
  }
  run_.placement.EndWaiting();
  if (run_.CanSaveSteps()) plan = co_await SaveOnlyCopies(std::move(*plan), holdings);
  co_await Load(std::move(*plan), std::move(sources), std::move(kept));
  releasing_ = run_.context.Spawn(Release([this](const Entry& entry, std::uint32_t island) {
    return StageOf(run_.placement.GetPlan(), entry.worker().session(), island) == nullptr;
  }));
}

// An island that waits for others to catch up must move, and cannot be saved first.
Task<> Placer::WaitForHoldersOrGoBack() {
  const auto may_return = [](const Entry& entry) {
    return entry.holds() && IsStaying(entry) &&
           (entry.status() == Entry::UNFIT || entry.status() == Entry::UNCHECKED);
  };
  run_.placement.BeginWaiting(run_.Now());
  if (!run_.workers.Any(may_return) || HasWaited()) {
    FallBackToStore(run_);
    co_return;
  }
  run_.Publish("waiting for the workers that hold an island to pass their checks");
  co_await run_.context.Until([&] { return !run_.workers.Any(may_return); }, kLookAgain);
}

bool Placer::HasWaited() const {
  return run_.placement.Waited(run_.Now()) >= std::chrono::seconds(run_.GetConfig().placement.wait_seconds);
}

Task<std::optional<v1::Plan>> Placer::ChooseMeasuredPlan(Listing listing) {
  for (const TimePoint deadline = run_.Now() + kMeasurementPatience;;) {
    std::optional<v1::Plan> plan = ChoosePlan(listing, /*any_kind=*/false);
    if (!plan && HasWaited()) plan = ChoosePlan(listing, /*any_kind=*/true);
    std::vector<Links::Pair> links = run_.links.Unmeasured(run_.GetConfig(), plan.value_or(v1::Plan()));
    if (links.empty() || run_.Now() >= deadline || run_.workers.HasLeavers()) co_return plan;
    const Future<void> measuring = run_.context.Spawn(MeasureLinks(run_, std::move(links)));
    co_await run_.context.Until([&] { return measuring.Ready() || run_.workers.HasLeavers(); },
                                deadline - run_.Now());
    measuring.Cancel();
  }
}

std::optional<v1::Plan> Placer::ChoosePlan(const Listing& listing, bool any_kind) const {
  // An island moves to another zone through a checkpoint, which cannot be saved while some lag.
  std::map<std::uint32_t, std::string> zones;
  for (const Holding& holding : listing.holdings) {
    if (run_.weights.Lagging() && !holding.layers.empty()) zones[holding.island] = holding.worker.zone();
  }
  for (const std::vector<Candidate>& candidates : run_.workers.Choices(run_.GetConfig(), run_.Now())) {
    Planner planner = run_.PlannerFor(candidates, run_.Now());
    if (any_kind) planner.kind.clear();
    planner.pinned_zones = zones;
    if (const auto plan = planner.Make()) return WithKeptPipelines(planner, *plan, listing.kept);
  }
  return zones.empty() ? std::nullopt : ChoosePlan({}, any_kind);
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
  if (!MovesEveryCopy(run_.GetConfig(), before, plan)) co_return plan;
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

Task<> Placer::Load(v1::Plan plan, std::vector<Holding> sources, KeptByWorker kept) {
  ActivityBatch batch(run_);
  for (std::uint32_t number = 0; number < run_.GetConfig().islands.count; ++number) {
    const v1::Plan island = PartOf(plan, number);
    for (const v1::PipelinePlan& pipeline : island.pipelines()) {
      for (int index = 0; const v1::StagePlan& stage : pipeline.stages()) {
        v1::LoadInput load = LoadInputOf(run_, island, pipeline, index++);
        AddHolders(*load.mutable_sources(), SourcesFor(run_.GetConfig(), sources, stage), stage);
        batch.Add(stage, kLoad, load);
        NoteGivenLayers(run_, plan, stage);
      }
    }
  }
  if (!run_.pause.Halted() && !run_.pause.Blocked())
    run_.Publish(std::format("loading the weights of step {}", run_.weights.SlowestStep()));
  co_await batch.Finish(run_.Stall());

  run_.placement.SetShares(ShareRemainingLanes(run_.GetConfig().batch, plan, kept));
  const bool same_kind = run_.placement.RecordLoaded(std::move(plan));
  run_.Note("placement", Describe(run_.GetConfig(), run_.placement.GetPlan()),
            {{"placement", run_.placement.Number()}, {"lanes_kept", KeptLaneCount(run_.placement.Begun())}});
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
  const Planner planner = run_.PlannerFor(candidates, run_.Now());
  const bool waits_for_kind = ChoosePlan({}, /*any_kind=*/true).has_value();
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
  co_await Release(IsLeaving);
}

Task<> Placer::Settle() {
  if (releasing_) co_await WhenAny(*releasing_);
}

Task<> Placer::ReleaseAll() {
  co_await Release([](const Entry& /*entry*/, std::uint32_t /*island*/) { return true; });
}

Task<> Placer::Release(Chooser chosen) {
  const std::uint32_t placement = run_.placement.Number();
  co_await checkpointer_.Wait();  // A checkpoint may be being written from these workers' snapshots.
  if (placement != run_.placement.Number()) co_return;
  std::vector<Future<void>> releases;
  for (const Entry& entry : run_.workers.Entries()) {
    for (const std::uint32_t island : IslandsOf(entry)) {
      if (!entry.holds() || !chosen(entry, island)) continue;
      run_.workers.Release(entry.worker().session(), island);
      const Future<void> release =
          run_.Ask(entry.worker().session(), kRelease, run_.Key(island), kReleasePatience);
      if (!entry.absent()) releases.push_back(release);
    }
  }
  for (const Future<void>& release : releases) co_await WhenAny(release);
}

}  // namespace swarmflow::training
