#pragma once

#include "matching/service.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::server {

// Says why a run is stalled, from its pending tasks and the workers that are there, and names those workers.
void AddObstacles(pb::DescribeWorkflowResponse& description, const std::string& space,
                  const matching::Service& matching, TimePoint now);

}  // namespace swarmflow::server
