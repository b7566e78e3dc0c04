// Questions about a plan.

#pragma once

#include <ranges>
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

inline auto StagesOf(const v1::Plan& plan) {
  return plan.pipelines() |
         std::views::transform([](const v1::PipelinePlan& pipeline) -> auto& { return pipeline.stages(); }) |
         std::views::join;
}

inline std::uint32_t IslandOf(const v1::PipelinePlan& pipeline) { return pipeline.stages(0).island(); }
inline bool Holds(const v1::StagePlan& stage, std::uint32_t layer) {
  return stage.first_layer() <= layer && layer < stage.end_layer();
}

// The worker's stage in any island, and in one. Null if it has none.
const v1::StagePlan* StageOf(const v1::Plan& plan, std::uint64_t session);
const v1::StagePlan* StageOf(const v1::Plan& plan, std::uint64_t session, std::uint32_t island);
// In how many islands the worker has a stage.
std::int64_t StageCountOf(const v1::Plan& plan, std::uint64_t session);

// One island's pipelines.
v1::Plan PartOf(const v1::Plan& plan, std::uint32_t island);
// Those of the island that has fewest, or 0 for no plan.
int ReplicaCount(const v1::Plan& plan);
// Whether the replicas of some layer differ in their kind of arithmetic.
bool MixesReplicas(const v1::Plan& plan);

// Calls `visit` with each two stages that exchange the gradient of a layer, in both orders.
void ForEachReplicaPair(const v1::Plan& plan, auto visit) {
  for (const v1::StagePlan& stage : StagesOf(plan)) {
    for (const v1::StagePlan& other : StagesOf(plan)) {
      if (&other != &stage && other.island() == stage.island() && other.first_layer() < stage.end_layer() &&
          stage.first_layer() < other.end_layer())
        visit(stage, other);
    }
  }
}

}  // namespace swarmflow::training
