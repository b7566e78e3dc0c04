#pragma once

// Which workers can take a task: those that have its type, and are of the build that it goes to.

#include "common/contracts/dispatch.h"

namespace swarmflow::matching {

struct Route {
  std::string type;      // Empty suits every worker.
  std::string build_id;  // So does this.

  auto operator<=>(const Route&) const = default;
};

// The build that a task goes to: the one that it is pinned to, or else the queue's choice for its workflow.
std::string BuildFor(const std::string& pinned_build, const pb::BuildRouting& builds,
                     std::string_view workflow_id);

// The worker's lists of types must be sorted.
bool CanTake(const pb::Registration& worker, bool workflow, const Route& route);

// Says why none of `workers` can take such a task. Empty if one can. Workers of other queues are ignored.
std::string WhyUnserved(const QueueKey& queue, const Route& route,
                        const google::protobuf::RepeatedPtrField<pb::WorkerStatus>& workers);

}  // namespace swarmflow::matching
