#pragma once

#include <map>

#include "common/contracts/dispatch.h"
#include "common/time.h"

namespace swarmflow::server {

// Says why a run is stalled, from its pending tasks and what matching said of their queues and its own, and
// names the workers that have them.
void AddObstacles(pb::DescribeWorkflowResponse& description,
                  const std::map<std::string, Result<pb::QueueStatus>>& queues, TimePoint now);

}  // namespace swarmflow::server
