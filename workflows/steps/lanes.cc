#include "workflows/steps/lanes.h"

#include <set>
#include "training_sdk/model_layout.h"
#include "workflows/placement/step_time.h"

namespace swarmflow::training {
namespace {

// Empty unless every stage has the same lanes of its own layers.
std::vector<std::uint32_t> KeptBy(const v1::PipelinePlan& pipeline, const KeptByWorker& kept) {
  std::vector<std::uint32_t> lanes;
  for (const v1::StagePlan& stage : pipeline.stages()) {
    const auto found = kept.find({stage.worker().session(), stage.island()});
    if (found == kept.end()) return {};
    const v1::KeptLanes& own = found->second;
    if (stage.first_layer() == 0) lanes.assign_range(own.lanes());
    if (own.first_layer() != stage.first_layer() || own.end_layer() != stage.end_layer() ||
        !std::ranges::equal(own.lanes(), lanes))
      return {};
  }
  return lanes;
}

// Whether `earlier` can stand in for `next`, a pipeline of `plan`, with the memory that it had.
bool CanReplace(const Planner& planner, const v1::Plan& plan, const v1::PipelinePlan& earlier,
                const v1::PipelinePlan& next) {
  const auto session_of = [](const auto& each) { return each.worker().session(); };
  return std::ranges::all_of(earlier.stages(), [&](const v1::StagePlan& stage) {
    const SessionId worker = session_of(stage);
    const auto has_room = [&](const Candidate& each) {
      const auto islands = static_cast<std::uint64_t>(StageCountOf(plan, worker));
      return each.worker.session() == worker && islands * stage.memory_bytes() <= each.memory_bytes &&
             islands * stage.host_memory_bytes() <= each.host_memory_bytes;
    };
    return std::ranges::contains(next.stages(), worker, session_of) &&
           std::ranges::any_of(planner.candidates, has_room);
  });
}

std::vector<v1::LaneShare> ShareInIsland(const BatchConfig& batch, const v1::Plan& plan,
                                         const KeptByWorker& kept) {
  std::vector<v1::LaneShare> shares;
  std::set<std::uint32_t> remaining(std::from_range,
                                    std::views::iota(0U, static_cast<std::uint32_t>(LaneCount(batch))));
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    v1::LaneShare& share = shares.emplace_back();
    // After several interruptions, two pipelines may have the same lane.
    const std::vector<std::uint32_t> lanes = KeptBy(pipeline, kept);
    if (!std::ranges::includes(remaining, lanes)) continue;
    share.mutable_kept()->Assign(lanes.begin(), lanes.end());
    for (const std::uint32_t lane : lanes) remaining.erase(lane);
  }
  std::vector<int> counts(shares.size());
  const auto time_with_another = [&](int index) {
    const std::uint32_t usual = plan.pipelines(index).end_lane() - plan.pipelines(index).first_lane();
    return usual == 0 ? INFINITY : static_cast<double>(counts[index] + 1) / usual;
  };
  for (std::size_t left = remaining.size(); left > 0; --left)
    ++counts[std::ranges::min(std::views::iota(0, plan.pipelines_size()), {}, time_with_another)];
  auto next = remaining.begin();
  for (const auto& [share, count] : std::views::zip(shares, counts)) {
    while (share.remaining_size() < count) share.add_remaining(*next++);
  }
  return shares;
}

// The next placement asks the workers what they have, so a failure here only loses the lanes.
Task<> Finish(Run& run, std::int64_t step, PipelinePasses passes) {
  v1::HaltInput input;
  *input.mutable_key() = run.Key(IslandOf(passes.pipeline));
  input.set_step(step);
  const auto begun = co_await Try(run.Ask(passes.pipeline.stages(0).worker().session(), kHalt, input));
  if (!begun) co_return;
  std::ignore =
      co_await Try(WhenAll(passes.lanes | std::views::take(begun->lanes()) | std::ranges::to<std::vector>()));
}

}  // namespace

v1::Plan WithKeptPipelines(const Planner& planner, const v1::Plan& plan, const KeptByWorker& kept) {
  v1::Plan whole;
  for (std::uint32_t island = 0; island < planner.config.islands.count; ++island) {
    const v1::Plan before = PartOf(planner.previous, island);
    v1::Plan part = PartOf(plan, island);
    for (v1::PipelinePlan& next : *part.mutable_pipelines()) {
      // With another number of replicas, a stage needs other memory.
      if (part.pipelines_size() != before.pipelines_size() || !KeptBy(next, kept).empty()) continue;
      const auto earlier = std::ranges::find_if(before.pipelines(), [&](const v1::PipelinePlan& each) {
        return !KeptBy(each, kept).empty() && CanReplace(planner, plan, each, next);
      });
      if (earlier == before.pipelines().end()) continue;
      next = *earlier;
      ShareLanes(planner, part);
    }
    whole.MergeFrom(part);
  }
  return whole;
}

std::vector<v1::LaneShare> ShareRemainingLanes(const BatchConfig& batch, const v1::Plan& plan,
                                               const KeptByWorker& kept) {
  std::vector<v1::LaneShare> shares;
  for (std::uint32_t island = 0; std::ssize(shares) < plan.pipelines_size(); ++island)
    shares.append_range(ShareInIsland(batch, PartOf(plan, island), kept));
  if (std::ranges::all_of(shares, [](const v1::LaneShare& share) { return share.kept().empty(); }))
    shares.clear();
  return shares;
}

Task<> FinishBegunLanes(Run& run, Fault fault, std::int64_t step, std::vector<PipelinePasses> passes) {
  const auto is_at_fault = [&](const v1::StagePlan& stage) {
    return fault.peer.empty() ? stage.worker().session() == fault.worker
                              : stage.worker().address() == fault.peer;
  };
  std::vector<Future<void>> finishing;
  for (PipelinePasses& each : passes) {
    if (fault.kind != Fault::Kind::kWorkerLeaving &&
        std::ranges::none_of(each.pipeline.stages(), is_at_fault))
      finishing.push_back(run.context.Spawn(Finish(run, step, std::move(each))));
  }
  if (finishing.empty()) co_return;
  const Future<void> all = WhenAll(finishing);
  // Computing the lanes again would take no longer than a step.
  co_await run.context.Until([&] { return all.Ready() || run.workers.HasLeavers(); },
                             std::max(kLeastExplainedWait, run.throughput.LastStepTime()));
  all.Cancel();
}

}  // namespace swarmflow::training
