#include "workflows/placement/rebalancer.h"

#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/workers/probation.h"

namespace swarmflow::training {

using Entry = WorkerPool::Entry;

std::string SummaryOfChoices(const Run& run) {
  std::string text = std::to_string(run.config.placement.replicas);
  for (const std::vector<Candidate>& candidates : run.roster.Choices(run.config, run.context.Now())) {
    for (const Candidate& each : candidates)
      text += std::format(" {}:{}:{}", each.worker.session(), each.speed, each.memory_bytes);
    text += ';';
  }
  return text;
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

void NoteGivenLayers(Run& run, const v1::StagePlan& stage) {
  Entry* entry = run.roster.Find(stage.worker().session());
  if (entry == nullptr) return;
  entry->set_holds(true);
  entry->set_planned_bytes(stage.memory_bytes() - (stage.deferrals() * DeferralBytes(run.config, stage)));
  entry->set_placement(run.state.placement());
  entry->set_placed_step(run.state.step());
  entry->clear_idle_reason();
  entry->clear_loss_recorded();
  if (entry->placed_time_ms() == 0) entry->set_placed_time_ms(ToMillis(run.context.Now()));
}

void Rebalancer::Reset() {
  if (following_) following_->Cancel();
  ready_ = false;
  considered_.clear();
}

void Rebalancer::ExplainIdleWorkers(const Planner& planner, const v1::Plan& plan) {
  for (const Candidate& candidate :
       run_.roster.Choices(run_.config, run_.context.Now()).at(WorkerPool::kEveryUsableWorker)) {
    Entry& entry = *run_.roster.Find(candidate.worker.session());
    if (entry.status() != Entry::FIT || StageOf(plan, candidate.worker.session()) != nullptr) continue;
    const std::string reason =
        run_.context.Now() < ProbationEnd(entry) ? DescribeProbation(entry) : planner.WhyIdle(candidate);
    if (std::exchange(*entry.mutable_idle_reason(), reason) != reason)
      run_.Tell(candidate.worker.session(), std::format("this worker has no layers in run {}: {}",
                                                        run_.state.run().workflow_id(), reason));
  }
}

void Rebalancer::ExplainLongCopy() {
  if (run_.context.Now() - following_since_ < std::chrono::seconds(10)) return;
  for (Entry& entry : run_.roster.Entries()) {
    if (entry.idle_reason().empty() && StageOf(run_.state.plan(), entry.worker().session()) == nullptr)
      entry.set_idle_reason("layers are still being copied for the next placement");
  }
}

void Rebalancer::Consider() {
  v1::TrainingState& state = run_.state;
  if (ready_) return;
  if (following_ && !following_->Ready()) {
    ExplainLongCopy();
    return;
  }
  // A worker that is being checked would only seem to have gone.
  const auto unsettled = [&](const v1::StagePlan& stage) {
    const Entry& entry = *run_.roster.Find(stage.worker().session());
    return entry.absent() || entry.status() == Entry::UNCHECKED;
  };
  if (std::ranges::any_of(StagesOf(state.plan()), unsettled)) return;
  const auto choices = run_.roster.Choices(run_.config, run_.context.Now());
  // Each move for speed that follows another closely doubles the time until the next.
  const std::int64_t since = state.step() - state.moved_step();
  const std::int64_t cooldown = std::int64_t{4} << std::min(state.moves(), 16U);
  const std::string summary = SummaryOfChoices(run_) + (since < cooldown ? "cooling" : "");
  if (std::exchange(considered_, summary) == summary) return;

  const Planner planner{
      run_.config, choices[0], state.plan(), {state.layer_kinds().begin(), state.layer_kinds().end()}};
  const std::optional<v1::Plan> next = planner.Make();
  const auto keeps_being_lost = [&](const v1::StagePlan& stage) {
    const Entry& entry = *run_.roster.Find(stage.worker().session());
    return run_.context.Now() < ProbationEnd(entry) && !entry.earlier_losses().name().empty();
  };
  const Planner::Reason reason = !next ? Planner::Reason::kNone
                                 : std::ranges::any_of(StagesOf(state.plan()), keeps_being_lost) &&
                                         next->pipelines_size() >= state.plan().pipelines_size()
                                     ? Planner::Reason::kWorkers
                                     : planner.Compare(*next);
  const bool stays = reason == Planner::Reason::kNone ||
                     (reason == Planner::Reason::kSpeed && state.moves() > 0 && since < cooldown);
  ExplainIdleWorkers(planner, stays ? state.plan() : *next);
  if (stays) return;
  if (reason == Planner::Reason::kSpeed) {
    state.set_moves(since > 64 * cooldown ? 1 : state.moves() + 1);
    state.set_moved_step(state.step());
  }
  following_since_ = run_.context.Now();
  following_ = run_.context.Spawn(Follow(*next));
}

Task<> Rebalancer::Follow(v1::Plan next) {
  std::vector<std::pair<v1::StageWorker, Future<void>>> followers;
  for (const v1::StagePlan& stage : StagesOf(next)) {
    std::vector<Holding> sources = HoldingsOf(run_.state.plan());
    const v1::StagePlan* before = StageOf(run_.state.plan(), stage.worker().session());
    for (Holding& source : sources)
      std::erase_if(source.layers,
                    [&](std::uint32_t layer) { return before != nullptr && Holds(*before, layer); });
    v1::FollowInput input;
    *input.mutable_key() = run_.Key();
    *input.mutable_run() = run_.state.run();
    input.set_lineage(run_.state.lineage());
    AddHolders(*input.mutable_sources(), sources, stage);
    if (input.sources().empty()) continue;
    NoteGivenLayers(run_, stage);
    followers.emplace_back(stage.worker(), run_.Ask(stage.worker().session(), kFollow, input, run_.Stall()));
  }
  bool spoiled = false;
  for (const auto& [worker, follower] : followers) {
    const auto followed = co_await Try(follower);
    if (run_.context.Canceled()) co_return;
    if (followed) continue;
    // Any other failure is for the placement itself to meet or to avoid.
    const RecoverableFailure setback = FailureAt(worker, followed.error());
    run_.Note("worker", setback.GetFailure().message + ", while it copied layers");
    if (setback.GetFailure().kind == Failure::Kind::kWorkerLost)
      run_.roster.Remove(worker.session(), run_.context.Now());
    if (setback.GetFailure().kind == Failure::Kind::kTimeout)
      run_.roster.Demote(worker.session(), Entry::BACKING_OFF, "it was too slow to copy layers",
                         run_.context.Now());
    spoiled = spoiled || setback.GetFailure().kind != Failure::Kind::kApplication;
  }
  ready_ = !spoiled;
}

}  // namespace swarmflow::training
