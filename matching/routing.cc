#include "matching/routing.h"

#include "common/contracts/shards.h"

namespace swarmflow::matching {

std::string BuildFor(const std::string& pinned_build, const pb::BuildRouting& builds,
                     std::string_view workflow_id) {
  if (!pinned_build.empty()) return pinned_build;
  // Raising the percentage only ever adds workflows to the ramp.
  const bool ramps =
      builds.ramp_percent() > 0 && std::cmp_less(ShardOf("ramp", workflow_id, 100), builds.ramp_percent());
  return ramps ? builds.ramp() : builds.current();
}

bool CanTake(const pb::Registration& worker, bool workflow, const Route& route) {
  const auto& types = workflow ? worker.workflow_types() : worker.activity_types();
  return (route.build_id.empty() || route.build_id == worker.build_id()) &&
         (route.type.empty() || types.empty() || std::ranges::binary_search(types, route.type));
}

std::string WhyUnserved(const QueueKey& queue, const Route& route,
                        const google::protobuf::RepeatedPtrField<pb::WorkerStatus>& workers) {
  bool has_build = false;
  for (const pb::WorkerStatus& status : workers) {
    const pb::Registration& worker = status.registration();
    if (status.draining() || worker.task_queue() != queue.name ||
        (queue.workflow ? worker.workflow_slots() : worker.activity_slots()) == 0)
      continue;
    if (CanTake(worker, queue.workflow, route)) return "";
    has_build = has_build || CanTake(worker, queue.workflow, {.build_id = route.build_id});
  }
  const std::string who =
      route.build_id.empty() ? "no worker" : std::format("no worker of build '{}'", route.build_id);
  if (has_build)
    return std::format("{} on task queue '{}' has {} type '{}'", who, queue.name,
                       queue.workflow ? "workflow" : "activity", route.type);
  return std::format("{} polls task queue '{}' for {}", who, queue.name,
                     queue.workflow ? "workflows" : "activities");
}

}  // namespace swarmflow::matching
