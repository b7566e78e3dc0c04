// Keeps the work of a step that a failure has interrupted. A lane's sum depends on nothing but the weights
// and its samples, so the next placement has only the other lanes to compute.

#pragma once

#include "workflows/recovery/fault.h"
#include "workflows/run.h"

namespace swarmflow::training {

// What the workers have kept, by session and island.
using KeptByWorker = std::map<std::pair<SessionId, std::uint32_t>, v1::KeptLanes>;

// Lanes are of use only to a pipeline with the same stages. So where `plan` would cut a pipeline that has
// kept some anew, or lengthen it, this puts the earlier one back. The run can move to the better plan after
// the step.
v1::Plan WithKeptPipelines(const Planner& planner, const v1::Plan& plan, const KeptByWorker& kept);

// Gives each pipeline of the plan the lanes that all its stages have kept, and shares the rest out as the
// plan shares all. It gives nothing if no lane can be kept.
std::vector<v1::LaneShare> ShareRemainingLanes(const BatchConfig& batch, const v1::Plan& plan,
                                               const KeptByWorker& kept);

// What a step has asked of one pipeline.
struct PipelinePasses {
  v1::PipelinePlan pipeline;
  std::vector<Future<void>> lanes;  // Each is ready once that lane has gone backward through every stage.
};

// Has the pipelines that the fault has not touched finish the lanes that they have begun, and begin no more.
Task<> FinishBegunLanes(Run& run, Fault fault, std::int64_t step, std::vector<PipelinePasses> passes);

}  // namespace swarmflow::training
