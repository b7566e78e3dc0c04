// Which zone each island is in.

#pragma once

#include "workflows/placement/planner.h"

namespace swarmflow::training {

// The planner for one of `count` islands that share a zone's workers. `previous` is that island's part of the
// plan before, and must outlive the result.
Planner PlannerInZone(const Planner& planner, const std::string& zone, std::int64_t count,
                      const v1::Plan& previous);

// Gives each island a zone, so that the slowest island is as fast as it can be, and plans it there. An island
// stays in its zone if that keeps any. There is no result unless all fit.
std::optional<v1::Plan> PlanIslands(const Planner& planner);

// For each replica that `planner.previous` lacks, the reason.
std::vector<std::string> WhyReplicasAreMissing(const Planner& planner);

}  // namespace swarmflow::training
