#include "workflows/placement/rebalancer.h"

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/recovery/fault.h"
#include "workflows/workers/discovery.h"
#include "workflows/workers/probation.h"

namespace swarmflow::training {

using Entry = WorkerPool::Entry;

std::string SummaryOfChoices(const Run& run) {
  std::string text = std::format("{} {}", run.GetConfig().placement.replicas, run.RequiredKind());
  for (const std::vector<Candidate>& candidates : run.workers.Choices(run.GetConfig(), run.Now())) {
    for (const Candidate& each : candidates)
      text += std::format(" {}:{}:{}:{}", each.worker.session(), each.speed, each.memory_bytes,
                          each.host_memory_bytes);
    text += ';';
  }
  return text + run.links.Summary();
}

std::vector<Holding> SourcesFor(const Config& config, std::vector<Holding> holdings,
                                const v1::StagePlan& stage) {
  std::erase_if(holdings, [&](const Holding& holding) {
    return holding.island != stage.island() ||
           (config.islands.On() && holding.worker.zone() != stage.worker().zone());
  });
  return holdings;
}

// Stages begin at different holders, to spread the copying.
void AddHolders(google::protobuf::RepeatedPtrField<v1::Holder>& holders, std::vector<Holding> holdings,
                const v1::StagePlan& stage) {
  if (!holdings.empty())
    std::ranges::rotate(holdings, holdings.begin() + static_cast<std::ptrdiff_t>(stage.worker().session() /
                                                                                 2 % holdings.size()));
  for (const Holding& holding : holdings) {
    v1::Holder holder;
    holder.set_address(holding.worker.address());
    for (const std::uint32_t layer : holding.layers) {
      if (Holds(stage, layer)) holder.add_layers(layer);
    }
    if (holding.worker.session() != stage.worker().session() && !holder.layers().empty())
      *holders.Add() = holder;
  }
}

void NoteGivenLayers(Run& run, const v1::Plan& plan, const v1::StagePlan& stage) {
  const std::uint64_t optional_bytes =
      stage.deferrals() *
      StageMemory(run.GetConfig(), run.settings.Model(), Hardware::kCpu)
          .Deferral(static_cast<int>(stage.first_layer()), static_cast<int>(stage.end_layer()));
  const SessionId worker = stage.worker().session();
  run.workers.AssignLayers(worker, stage.island(),
                           StageCountOf(plan, worker) * (stage.memory_bytes() - optional_bytes), run.Now());
}

std::uint64_t OfferedBytes(const Run& run, const v1::StageWorker& worker) {
  const Entry* entry = run.workers.Find(worker.session());
  return entry == nullptr ? 0 : entry->memory_bytes();
}

std::uint64_t BytesToHold(const Run& run, const v1::StageWorker& worker, std::uint32_t layer) {
  const LayerManifest& described = run.settings.Model().layers.at(layer);
  return HeldBytes(described) +
         (HardwareOf(worker) == Hardware::kCpu ? OuterBytes(run.GetConfig(), described) : 0);
}

// While a stage trains, it logs updates for its followers, which takes as much as a checkpoint's copy. It may
// be following other layers itself.
bool Rebalancer::HasRoomToFollow(const v1::Plan& next) const {
  const v1::Plan& plan = run_.placement.GetPlan();
  std::map<SessionId, std::uint64_t> bytes;
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    const bool has_copy = HardwareOf(stage.worker()) == Hardware::kCpu && !stage.saves_in_place();
    bytes[stage.worker().session()] += stage.memory_bytes();
    for (std::uint32_t layer = stage.first_layer(); layer < stage.end_layer() && !has_copy; ++layer)
      bytes[stage.worker().session()] += SnapshotBytes(run_.settings.Model().layers.at(layer));
  }
  for (const auto& [worker, layers, island] : HoldingsOf(next)) {
    const v1::StagePlan* before = StageOf(plan, worker.session(), island);
    for (const std::uint32_t layer : layers) {
      if (before == nullptr || !Holds(*before, layer))
        bytes[worker.session()] += BytesToHold(run_, worker, layer);
    }
  }
  return std::ranges::all_of(StagesOf(plan), [&](const v1::StagePlan& stage) {
    return bytes.at(stage.worker().session()) <= OfferedBytes(run_, stage.worker());
  });
}

void Rebalancer::Reset() {
  if (following_) following_->Cancel();
  if (measuring_) measuring_->Cancel();
  measures_ = false;
  ready_ = false;
  considered_.clear();
}

void Rebalancer::ExplainIdleWorkers(const Planner& planner, const v1::Plan& plan) {
  for (const Candidate& candidate :
       run_.workers.Choices(run_.GetConfig(), run_.Now()).at(WorkerPool::kEveryUsableWorker)) {
    const Entry& entry = *run_.workers.Find(candidate.worker.session());
    if (entry.status() != Entry::FIT || StageOf(plan, candidate.worker.session()) != nullptr) continue;
    const std::string reason =
        run_.Now() < ProbationEnd(entry) ? DescribeProbation(entry) : planner.WhyIdle(candidate);
    if (!run_.workers.SetIdleReason(candidate.worker.session(), reason, !planner.Admits(candidate))) continue;
    run_.Tell(candidate.worker.session(), std::format("this worker has no layers in run {}: {}",
                                                      run_.settings.Identity().workflow_id(), reason));
    if (!planner.Admits(candidate))
      run_.Note("worker", std::format("worker {} is left out: {}", candidate.worker.name(), reason));
  }
}

void Rebalancer::ExplainLongCopy() {
  if (run_.Now() - following_since_ < std::chrono::seconds(10)) return;
  for (const Entry& entry : run_.workers.Entries()) {
    if (entry.idle_reason().empty() && StageOf(run_.placement.GetPlan(), entry.worker().session()) == nullptr)
      run_.workers.SetIdleReason(entry.worker().session(),
                                 "layers are still being copied for the next placement");
  }
}

void Rebalancer::Consider() {
  const v1::Plan& plan = run_.placement.GetPlan();
  if (ready_ || measures_) return;
  if (following_ && !following_->Ready()) {
    ExplainLongCopy();
    return;
  }
  // A worker that is being checked would only seem to have gone.
  const auto unsettled = [&](const v1::StagePlan& stage) {
    const Entry* entry = run_.workers.Find(stage.worker().session());
    return entry == nullptr || !IsStaying(*entry) || entry->status() == Entry::UNCHECKED;
  };
  if (std::ranges::any_of(StagesOf(plan), unsettled) || Measures(run_.links.Due(run_.Now()))) return;
  const auto choices = run_.workers.Choices(run_.GetConfig(), run_.Now());
  const bool cooling = run_.placement.CoolingDown(run_.weights.Step());
  const std::string summary = SummaryOfChoices(run_) + (cooling ? "cooling" : "");
  if (std::exchange(considered_, summary) == summary) return;

  const Planner planner = run_.PlannerFor(choices[0], run_.Now());
  const std::optional<v1::Plan> next = planner.Make();
  if (Measures(run_.links.Unmeasured(run_.GetConfig(), plan)) ||
      (next && Measures(run_.links.Unmeasured(run_.GetConfig(), *next)))) {
    considered_.clear();
    return;
  }
  const auto keeps_being_lost = [&](const v1::StagePlan& stage) {
    const Entry& entry = *run_.workers.Find(stage.worker().session());
    return run_.Now() < ProbationEnd(entry) && !entry.earlier_losses().name().empty();
  };
  const Planner::Reason reason = !next ? Planner::Reason::kNone
                                 : std::ranges::any_of(StagesOf(plan), keeps_being_lost) &&
                                         next->pipelines_size() >= plan.pipelines_size()
                                     ? Planner::Reason::kWorkers
                                     : planner.Compare(*next);
  const bool stays = reason == Planner::Reason::kNone || (reason == Planner::Reason::kSpeed && cooling);
  ExplainIdleWorkers(planner, stays ? plan : *next);
  if (stays) return;
  if (reason == Planner::Reason::kSpeed) run_.placement.RecordMoveForSpeed(run_.weights.Step());
  // The run then stands still while the layers are copied.
  ready_ = !HasRoomToFollow(*next);
  if (ready_) return;
  following_since_ = run_.Now();
  following_ = run_.context.Spawn(Follow(*next));
}

bool Rebalancer::Measures(std::vector<Links::Pair> links) {
  measures_ = !links.empty();
  if (measures_) measuring_ = run_.context.Spawn(MeasureAndConsider(std::move(links)));
  return measures_;
}

// Waiting for the next step would cost a joiner a whole one.
Task<> Rebalancer::MeasureAndConsider(std::vector<Links::Pair> links) {
  co_await MeasureLinks(run_, std::move(links));
  if (run_.context.Canceled()) co_return;
  measures_ = false;
  if (run_.placement.Live() && !run_.Stopping() && !run_.finishing) Consider();
}

Task<> Rebalancer::Follow(v1::Plan next) {
  std::vector<std::pair<v1::StageWorker, Future<void>>> followers;
  for (const v1::StagePlan& stage : StagesOf(next)) {
    std::vector<Holding> sources = SourcesFor(run_.GetConfig(), HoldingsOf(run_.placement.GetPlan()), stage);
    const v1::StagePlan* before = StageOf(run_.placement.GetPlan(), stage.worker().session(), stage.island());
    for (Holding& source : sources)
      std::erase_if(source.layers,
                    [&](std::uint32_t layer) { return before != nullptr && Holds(*before, layer); });
    v1::FollowInput input;
    *input.mutable_key() = run_.Key(stage.island());
    *input.mutable_run() = run_.settings.Identity();
    input.set_lineage(run_.weights.Id(stage.island()).lineage());
    AddHolders(*input.mutable_sources(), sources, stage);
    if (input.sources().empty()) continue;
    NoteGivenLayers(run_, next, stage);
    followers.emplace_back(stage.worker(), run_.Ask(stage.worker().session(), kFollow, input, run_.Stall()));
  }
  bool spoiled = false;
  for (const auto& [worker, follower] : followers) {
    const auto followed = co_await Try(follower);
    if (run_.context.Canceled()) co_return;
    if (followed) continue;
    // Any other failure is for the placement itself to meet or to avoid.
    const Fault fault = FaultAt(worker, followed.error());
    const Failure::Kind kind = followed.error().cause ? followed.error().cause->kind : followed.error().kind;
    run_.Note("worker", fault.Message() + ", while it copied layers");
    if (kind == Failure::Kind::kWorkerLost) run_.workers.Remove(worker.session(), run_.Now());
    if (kind == Failure::Kind::kTimeout)
      run_.workers.Demote(worker.session(), Entry::BACKING_OFF, "it was too slow to copy layers", run_.Now());
    spoiled = spoiled || kind != Failure::Kind::kApplication;
  }
  ready_ = !spoiled;
}

}  // namespace swarmflow::training
