#include "workflows/placer.h"

#include "common/text.h"
#include "common/time.h"
#include "swarmflow/cleanup.h"
#include "workflows/model_shape.h"
#include "workflows/recovery.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Entry = Roster::Entry;

// How long a placement waits for workers that it could do without: for their checks, for the answer of one
// that is probably gone, and for that of any other.
constexpr Duration kCheckPatience = 4s;
constexpr Duration kGonePatience = 100ms;
constexpr Duration kSurveyPatience = 30s;
constexpr Duration kReleasePatience = 3s;
// Without a plan, memory that another run frees is noticed within this.
constexpr Duration kLookAgain = 5s;

bool Has(const Holding& holding, std::uint32_t layer) { return std::ranges::contains(holding.layers, layer); }

bool AnyHas(const std::vector<Holding>& holdings, std::uint32_t layer) {
  return std::ranges::any_of(holdings, [&](const Holding& holding) { return Has(holding, layer); });
}

bool Covers(const std::vector<Holding>& holdings, const Config& config) {
  return std::ranges::all_of(std::views::iota(0, LayerCount(config.model)),
                             [&](int layer) { return AnyHas(holdings, layer); });
}

// The other workers that have any of the stage's layers, with those layers. Stages begin at different ones.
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
      return AnyHas(sources, layer) || (own != holdings.end() && Has(*own, layer));
    });
  });
}

std::string Describe(const ModelConfig& model, const v1::Plan& plan) {
  std::vector<std::string> pipelines;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    std::vector<std::string> stages;
    for (const v1::StagePlan& stage : pipeline.stages())
      stages.push_back(
          LayerNames(model, static_cast<int>(stage.first_layer()), static_cast<int>(stage.end_layer())) +
          " on " + stage.worker().name());
    pipelines.push_back(Join(stages, ", "));
  }
  return Join(pipelines, "; ");
}

// All that a plan depends on.
std::string Summary(const Config& config, const std::vector<std::vector<Candidate>>& choices) {
  std::string text = std::to_string(config.placement.replicas);
  for (const std::vector<Candidate>& candidates : choices) {
    for (const Candidate& each : candidates)
      text += std::format(" {}:{}:{}", each.worker.session(), each.speed, each.memory_bytes);
    text += ';';
  }
  return text;
}

}  // namespace

bool Placer::Due() const {
  if (!run_.state.placed() || move_ready_) return true;
  const bool alone = std::ranges::distance(StagesOf(run_.state.plan())) == 1;
  return std::ranges::any_of(StagesOf(run_.state.plan()), [&](const v1::StagePlan& stage) {
    const Entry* entry = run_.roster.Find(stage.worker().session());
    return entry == nullptr || entry->leaving() || entry->standing() == Entry::UNFIT ||
           entry->standing() == Entry::SET_ASIDE || (entry->standing() == Entry::UNREACHABLE && !alone);
  });
}

Task<> Placer::Place() {
  v1::TrainingState& state = run_.state;
  state.set_placed(false);
  if (following_) following_->Cancel();
  move_ready_ = false;
  considered_.clear();
  const auto checked = [&] {
    return !run_.roster.Any(
        [](const Entry& entry) { return IsStaying(entry) && entry.standing() == Entry::UNCHECKED; });
  };
  if (!checked()) co_await run_.context.Until(checked, kCheckPatience);

  std::vector<Holding> holdings = co_await Survey();
  if (run_.HasUnsavedSteps() && !Covers(holdings, run_.config)) {
    co_await checkpointer_.Wait();
    if (run_.HasUnsavedSteps()) {
      GoBack(run_);
      holdings.clear();
    }
  }
  std::vector<Holding> sources = holdings;
  std::erase_if(sources, [&](const Holding& holding) {
    const Entry* entry = run_.roster.Find(holding.worker.session());
    return entry == nullptr || entry->standing() == Entry::UNREACHABLE;
  });

  const Duration waited =
      state.waiting_time_ms() == 0 ? 0ms : run_.context.Now() - FromMillis(state.waiting_time_ms());
  std::optional<v1::Plan> plan = ChoosePlan(/*any_kind=*/false);
  if (!plan && waited >= std::chrono::seconds(run_.config.placement.wait_seconds))
    plan = ChoosePlan(/*any_kind=*/true);
  // Without a plan the wait may be long, so it saves unless the store is the very trouble.
  const bool store_in_sight =
      run_.roster.Any([](const Entry& entry) { return entry.holds() && entry.standing() == Entry::FIT; });
  if (plan ? !CanLoad(*plan, holdings, sources) : HasLeavers() || store_in_sight) {
    co_await checkpointer_.Wait();
    if (run_.HasUnsavedSteps()) co_await checkpointer_.SaveNow(holdings);
  }
  if (!plan) {
    co_await Release([](const Entry& entry) { return entry.leaving(); });
    co_await WaitForWorkers();
    co_return;
  }
  state.clear_waiting_time_ms();
  co_await Load(std::move(*plan), std::move(sources));
  releasing_ = run_.context.Spawn(Release([this](const Entry& entry) {
    return StageOf(run_.state.plan(), entry.worker().session()) == nullptr;
  }));
}

Task<std::vector<Holding>> Placer::Survey() {
  run_.state.set_placement(run_.state.placement() + 1);
  v1::SurveyInput input;
  *input.mutable_key() = run_.Key();
  *input.mutable_run() = run_.state.run();
  *input.mutable_weights() = run_.Weights();
  if (run_.state.has_decision()) *input.mutable_decision() = run_.state.decision();
  run_.state.set_decision_scheduled(true);

  std::vector<std::pair<v1::StageWorker, Future<v1::SurveyResult>>> silent;
  for (Entry& entry : run_.roster.Entries()) {
    const bool usable = IsStaying(entry) && entry.standing() != Entry::UNFIT;
    if (entry.standing() == Entry::SET_ASIDE || (!usable && !entry.holds())) continue;
    entry.set_holds(true);
    silent.emplace_back(entry.worker(), run_.Ask(entry.worker().session(), kSurvey, input));
  }

  std::vector<Holding> holdings;
  const auto probably_gone = [&](const auto& asked) {
    const Entry* entry = run_.roster.Find(asked.first.session());
    return entry == nullptr || entry->absent() || entry->standing() == Entry::UNREACHABLE ||
           entry->standing() == Entry::RESTING;
  };
  const auto patience = [&] {
    if (run_.HasUnsavedSteps() && !Covers(holdings, run_.config))
      return std::max<Duration>(run_.Stall(), kSurveyPatience);
    return std::ranges::all_of(silent, probably_gone) ? kGonePatience : kSurveyPatience;
  };
  const auto answered = [](const auto& asked) { return asked.second.Ready(); };
  for (const TimePoint began = run_.context.Now();
       !silent.empty() && run_.context.Now() < began + patience();) {
    const Duration before = patience();
    co_await run_.context.Until([&] { return std::ranges::any_of(silent, answered) || patience() != before; },
                                began + before - run_.context.Now());
    for (const auto& [worker, answer] : silent | std::views::filter(answered))
      TakeAnswer(worker, answer, holdings);
    std::erase_if(silent, answered);
  }
  for (const auto& [worker, answer] : silent) {
    answer.Cancel();
    const Entry* entry = run_.roster.Find(worker.session());
    if (entry == nullptr || entry->absent() || entry->standing() == Entry::UNREACHABLE)
      NoteLoss(run_, worker);
    if (entry != nullptr && entry->standing() <= Entry::FIT)
      run_.roster.Demote(worker.session(), Entry::UNFIT, "it does not answer", run_.context.Now());
  }
  co_return holdings;
}

void Placer::TakeAnswer(const v1::StageWorker& worker, const Future<v1::SurveyResult>& answer,
                        std::vector<Holding>& holdings) {
  try {
    const v1::SurveyResult result = answer.Get();
    holdings.push_back({worker, {result.layers().begin(), result.layers().end()}});
    if (Entry* entry = run_.roster.Find(worker.session())) {
      entry->set_memory_bytes(result.memory_bytes());
      if (result.leaving()) entry->set_leaving(true);
    }
  } catch (const ActivityError& error) {
    if (error.Cause().kind != Failure::Kind::kWorkerLost) {
      run_.roster.Demote(worker.session(), Entry::UNFIT, error.Cause().message, run_.context.Now());
      return;
    }
    NoteLoss(run_, worker);
    run_.roster.Remove(worker.session());
  }
}

std::optional<v1::Plan> Placer::ChoosePlan(bool any_kind) const {
  std::vector<std::string> kinds;
  if (!any_kind) kinds.append_range(run_.state.layer_kinds());
  for (const std::vector<Candidate>& candidates : run_.roster.Choices(run_.config, run_.context.Now())) {
    if (auto plan = Planner{run_.config, candidates, run_.state.plan(), kinds}.Make()) return plan;
  }
  return std::nullopt;
}

Task<> Placer::Load(v1::Plan plan, std::vector<Holding> sources) {
  v1::LoadInput common;
  *common.mutable_run() = run_.state.run();
  *common.mutable_weights() = run_.Weights();
  if (!run_.HasUnsavedSteps()) {
    *common.mutable_checkpoint() =
        run_.state.checkpoints().empty() ? v1::CheckpointReference() : *run_.state.checkpoints().rbegin();
  }
  const std::vector<Holding> replicas = HoldingsOf(plan);
  Round round(run_);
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
      load.set_memory_bytes(stage.memory_bytes());
      if (i > 0) load.set_previous_address(pipeline.stages(i - 1).worker().address());
      if (i + 1 < pipeline.stages_size()) load.set_next_address(pipeline.stages(i + 1).worker().address());
      if (run_.config.model.Tied()) AddTiedEnds(load, plan, pipeline, i);
      AddHolders(*load.mutable_replicas(), replicas, stage);
      AddHolders(*load.mutable_sources(), sources, stage);
      round.Add(stage.worker(), kLoad, load);
      if (Entry* entry = run_.roster.Find(stage.worker().session())) {
        entry->set_holds(true);
        entry->set_planned_bytes(stage.memory_bytes() -
                                 (stage.deferrals() * DeferralBytes(run_.config, stage)));
      }
    }
  }
  if (run_.progress.status == "running")
    run_.Publish(std::format("loading the weights of step {}", run_.state.step()));
  co_await round.Finish(run_.Stall());

  const bool was_reproducible = run_.progress.reproducible;
  run_.RecordPlan(std::move(plan));
  run_.state.set_placed(true);
  run_.Note("placement", Describe(run_.config.model, run_.state.plan()),
            {{"placement", run_.state.placement()}});
  if (was_reproducible && !run_.progress.reproducible)
    run_.Note("arithmetic",
              "some layers have moved to another kind of arithmetic, so the run's bits cannot be reproduced");
  NotePlaced(run_);
}

Task<> Placer::WaitForWorkers() {
  if (run_.state.waiting_time_ms() == 0) run_.state.set_waiting_time_ms(ToMillis(run_.context.Now()));
  if (run_.Stopping()) co_return;
  const auto choices = [&] { return run_.roster.Choices(run_.config, run_.context.Now()); };
  const std::vector<Candidate> candidates = choices()[1];
  const std::vector<Progress::Excluded> excluded = run_.roster.Excluded();
  if (ChoosePlan(/*any_kind=*/true)) {
    run_.Publish(
        std::format("waiting up to {} (placement.wait_seconds) for workers with the arithmetic that its "
                    "layers have run on",
                    FormatDuration(std::chrono::seconds(run_.config.placement.wait_seconds))));
  } else if (!candidates.empty()) {
    run_.Publish("waiting for memory: " +
                 Planner{run_.config, candidates, run_.state.plan()}.WhyNothingFits());
  } else if (!excluded.empty()) {
    PauseUntilMended(run_, std::format("worker {}: {}", excluded.front().worker, excluded.front().reason));
  } else {
    run_.Publish("waiting for a worker that runs stages");
  }
  const std::string before = Summary(run_.config, choices());
  const auto news = [&] {
    return Summary(run_.config, choices()) != before || run_.roster.Excluded().size() != excluded.size() ||
           run_.Stopping() || run_.state.has_rollback_asked() || run_.HistoryIsLong() || HasLeavers();
  };
  if (candidates.empty()) {
    co_await run_.context.Until(news);
  } else {
    co_await run_.context.Until(news, kLookAgain);
  }
}

void Placer::ConsiderMoving() {
  v1::TrainingState& state = run_.state;
  if (move_ready_ || (following_ && !following_->Ready()) || Due()) return;
  // A worker that is being checked would only seem to have gone.
  const auto unsettled = [&](const v1::StagePlan& stage) {
    const Entry& entry = *run_.roster.Find(stage.worker().session());
    return entry.absent() || entry.standing() == Entry::UNCHECKED;
  };
  if (std::ranges::any_of(StagesOf(state.plan()), unsettled)) return;
  const auto choices = run_.roster.Choices(run_.config, run_.context.Now());
  // Each move for speed that follows another closely doubles the time until the next.
  const std::int64_t since = state.step() - state.moved_step();
  const std::int64_t cooldown = std::int64_t{4} << std::min(state.moves(), 16U);
  const std::string summary = Summary(run_.config, choices) + (since < cooldown ? "cooling" : "");
  if (std::exchange(considered_, summary) == summary) return;

  const Planner planner{
      run_.config, choices[0], state.plan(), {state.layer_kinds().begin(), state.layer_kinds().end()}};
  const std::optional<v1::Plan> next = planner.Make();
  const Planner::Reason reason = next ? planner.Compare(*next) : Planner::Reason::kNone;
  if (reason == Planner::Reason::kNone ||
      (reason == Planner::Reason::kSpeed && state.moves() > 0 && since < cooldown))
    return;
  if (reason == Planner::Reason::kSpeed) {
    state.set_moves(since > 64 * cooldown ? 1 : state.moves() + 1);
    state.set_moved_step(state.step());
  }
  following_ = run_.context.Spawn(Follow(*next));
}

Task<> Placer::Follow(v1::Plan next) {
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
    if (Entry* entry = run_.roster.Find(stage.worker().session())) entry->set_holds(true);
    followers.emplace_back(stage.worker(), run_.Ask(stage.worker().session(), kFollow, input, run_.Stall()));
  }
  bool spoiled = false;
  for (const auto& [worker, follower] : followers) {
    const auto followed = co_await Try(follower);
    if (run_.context.Canceled()) co_return;
    if (followed) continue;
    // Any other failure is for the placement itself to meet or to avoid.
    const Setback setback = SetbackAt(worker, followed.error());
    run_.Note("worker", setback.GetFailure().message + ", while it copied layers");
    if (setback.GetFailure().kind == Failure::Kind::kWorkerLost) run_.roster.Remove(worker.session());
    if (setback.GetFailure().kind == Failure::Kind::kTimeout)
      run_.roster.Demote(worker.session(), Entry::RESTING, "it was too slow to copy layers",
                         run_.context.Now());
    spoiled = spoiled || setback.GetFailure().kind != Failure::Kind::kApplication;
  }
  move_ready_ = !spoiled;
}

bool Placer::HasLeavers() const {
  return run_.roster.Any(
      [](const Entry& entry) { return entry.leaving() && entry.holds() && !entry.absent(); });
}

Task<> Placer::LetLeaversGo() {
  if (run_.HasUnsavedSteps()) co_await Place();
  run_.state.set_placed(false);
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
  co_await checkpointer_.Wait();  // It may be writing their snapshots.
  if (key.placement() != run_.state.placement()) co_return;
  std::vector<Future<void>> releases;
  for (Entry& entry : run_.roster.Entries()) {
    if (!entry.holds() || !chosen(entry)) continue;
    entry.set_holds(false);
    const Future<void> release = run_.Ask(entry.worker().session(), kRelease, key, kReleasePatience);
    if (!entry.absent()) releases.push_back(release);
  }
  for (const Future<void>& release : releases) co_await WhenAny(release);
}

}  // namespace swarmflow::training
