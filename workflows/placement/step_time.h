// How long a plan's steps should take, in the units of Network::TimeOf.

#pragma once

#include "workflows/placement/planner.h"

namespace swarmflow::training {

// A pipeline's time for one microbatch, and for each further one.
struct PipelineTime {
  // A worker that is in several islands of `plan` has only a share of its speed for each.
  PipelineTime(const Planner& planner, const v1::PipelinePlan& pipeline, const v1::Plan& plan = {});

  [[nodiscard]] double For(std::int64_t microbatches) const {
    return microbatches == 0 ? 0 : first + (static_cast<double>(microbatches - 1) * further);
  }

  double first = 0;
  double further = 0;
};

// The slowest pipeline's passes, and then the slowest exchange of gradients.
double StepTime(const Planner& planner, const v1::Plan& plan);

// Whether the first time is longer by more than the estimates can be trusted to.
bool IsClearlySlower(const Planner& planner, double time, double than);
// Whether the plan's links clearly add to its steps.
bool LinksMatter(const Planner& planner, const v1::Plan& plan);

// Gives each pipeline of one island as many lanes as suit its speed.
void ShareLanes(const Planner& planner, v1::Plan& plan);

}  // namespace swarmflow::training
