#include "workflows/placement/plan.h"

#include <algorithm>
#include <map>

namespace swarmflow::training {

const v1::StagePlan* StageOf(const v1::Plan& plan, std::uint64_t session) {
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    if (stage.worker().session() == session) return &stage;
  }
  return nullptr;
}

const v1::StagePlan* StageOf(const v1::Plan& plan, std::uint64_t session, std::uint32_t island) {
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    if (stage.worker().session() == session && stage.island() == island) return &stage;
  }
  return nullptr;
}

std::int64_t StageCountOf(const v1::Plan& plan, std::uint64_t session) {
  return std::ranges::count_if(
      StagesOf(plan), [&](const v1::StagePlan& stage) { return stage.worker().session() == session; });
}

v1::Plan PartOf(const v1::Plan& plan, std::uint32_t island) {
  v1::Plan part;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    if (IslandOf(pipeline) == island) *part.add_pipelines() = pipeline;
  }
  return part;
}

int ReplicaCount(const v1::Plan& plan) {
  std::map<std::uint32_t, int> counts;
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) ++counts[IslandOf(pipeline)];
  return counts.empty() ? 0 : std::ranges::min(counts | std::views::values);
}

bool MixesReplicas(const v1::Plan& plan) {
  bool mixes = false;
  ForEachReplicaPair(plan, [&](const v1::StagePlan& one, const v1::StagePlan& other) {
    mixes = mixes || one.worker().arithmetic() != other.worker().arithmetic();
  });
  return mixes;
}

}  // namespace swarmflow::training
