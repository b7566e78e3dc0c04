#include "server/api/queue_views.h"

#include "matching/routing.h"

namespace swarmflow::server {
namespace {

using Build = pb::DescribeTaskQueueResponse::Build;

void AddBuilds(pb::DescribeTaskQueueResponse& queue, const pb::QueueStatus& live,
               const StoredQueues& stored) {
  const std::string& name = queue.settings().task_queue();
  const pb::BuildRouting& routing = queue.settings().builds();
  std::map<std::string, Build> builds;
  for (const auto& [pin, open_runs] : stored.pinned) {
    if (pin.first != name) continue;
    builds[pin.second].set_open_runs(open_runs);
    builds[pin.second].set_state(Build::DRAINING);
  }
  for (const pb::WorkerStatus& worker : live.workers()) {
    if (worker.registration().task_queue() != name) continue;
    Build& build = builds[worker.registration().build_id()];
    build.set_workers(build.workers() + 1);
    // A task that is running may be the first of a run, and pin it.
    if (worker.workflow_tasks() + worker.activities() > 0) build.set_state(Build::DRAINING);
  }
  for (Build& build : builds | std::views::values) {
    if (routing.current().empty() && build.workers() > 0) build.set_state(Build::SERVING);
  }
  if (routing.ramp_percent() > 0) builds[routing.ramp()].set_state(Build::RAMPING);
  builds[routing.current()].set_state(Build::CURRENT);
  for (auto& [id, build] : builds) {
    build.set_id(id);
    if (!id.empty()) *queue.add_builds() = std::move(build);
  }
}

}  // namespace

std::vector<pb::DescribeTaskQueueResponse> DescribeQueues(const pb::QueueStatus& live,
                                                          const StoredQueues& stored) {
  std::map<std::string, pb::DescribeTaskQueueResponse> queues;
  for (const pb::DescribeTaskQueueResponse& queue : live.queues())
    queues[queue.settings().task_queue()] = queue;
  for (const auto& [of, backlog] : stored.parked) {
    pb::DescribeTaskQueueResponse& queue = queues[of.queue.name];
    AddBacklog(of.queue.workflow ? *queue.mutable_workflows() : *queue.mutable_activities(), backlog);
  }
  for (const auto& [name, build_id] : stored.pinned | std::views::keys) queues.try_emplace(name);
  for (auto& [name, queue] : queues) {
    queue.mutable_settings()->set_task_queue(name);
    AddBuilds(queue, live, stored);
  }
  return queues | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
}

pb::UnservedRuns FindUnserved(const pb::QueueStatus& live, const StoredQueues& stored) {
  pb::UnservedRuns unserved;
  *unserved.mutable_by_run_id() = live.unserved();
  std::map<std::string, pb::BuildRouting> routings;
  for (const pb::DescribeTaskQueueResponse& queue : live.queues())
    routings[queue.settings().task_queue()] = queue.settings().builds();
  for (const TaskClass& of : stored.parked | std::views::keys) {
    const pb::BuildRouting& routing = routings[of.queue.name];
    const auto why = [&](const std::string& chosen_build) {
      return matching::WhyUnserved(of.queue, {of.type, of.build_id.empty() ? chosen_build : of.build_id},
                                   live.workers());
    };
    // During a ramp, the class counts as served if either build can take it.
    std::string reason = why(routing.ramp_percent() == 100 ? routing.ramp() : routing.current());
    if (reason.empty() || (routing.ramp_percent() > 0 && why(routing.ramp()).empty())) continue;
    pb::UnservedRuns::Parked& parked = *unserved.add_parked();
    parked.set_task_queue(of.queue.name);
    parked.set_workflow(of.queue.workflow);
    parked.set_type(of.type);
    parked.set_build_id(of.build_id);
    parked.set_reason(std::move(reason));
  }
  return unserved;
}

}  // namespace swarmflow::server
