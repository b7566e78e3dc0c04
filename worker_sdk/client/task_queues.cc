// The calls for task queues and their workers.
#include "worker_sdk/client/connection.h"

namespace swarmflow {
namespace {

using internal::CheckedText;

template <class Request>
Request RequestForQueue(const std::string& task_queue) {
  Request request;
  request.set_task_queue(CheckedText("the task queue", task_queue));
  return request;
}

TaskQueueInfo QueueOf(const pb::DescribeTaskQueueResponse& queue) {
  const auto backlog = [](const pb::DescribeTaskQueueResponse::Backlog& proto) {
    return TaskQueueInfo::Backlog{proto.tasks(), internal::TimeIfSet(proto.oldest_time_ms()),
                                  proto.pollers()};
  };
  const pb::BuildRouting& routing = queue.settings().builds();
  const pb::QueueLimits& limits = queue.settings().limits();
  TaskQueueInfo info{
      .workflows = backlog(queue.workflows()),
      .activities = backlog(queue.activities()),
      .name = queue.settings().task_queue(),
      .routing = {routing.current(), routing.ramp(), routing.ramp_percent(), routing.previous()},
      .limits = {limits.per_second(), limits.at_once()}};
  for (const pb::DescribeTaskQueueResponse::Build& build : queue.builds())
    info.builds.push_back(
        {build.id(), static_cast<BuildInfo::State>(build.state()), build.workers(), build.open_runs()});
  return info;
}

}  // namespace

std::vector<WorkerInfo> Client::Workers(const std::string& task_queue) const {
  const pb::ListWorkersResponse response =
      connection_->Call(RequestForQueue<pb::ListWorkersRequest>(task_queue));
  std::vector<WorkerInfo> workers;
  for (const pb::WorkerStatus& status : response.workers()) {
    const pb::Registration& worker = status.registration();
    workers.push_back({.session = worker.session(),
                       .name = worker.name(),
                       .task_queue = worker.task_queue(),
                       .labels = {worker.labels().begin(), worker.labels().end()},
                       .workflow_types = {worker.workflow_types().begin(), worker.workflow_types().end()},
                       .activity_types = {worker.activity_types().begin(), worker.activity_types().end()},
                       .workflow_slots = {status.workflow_tasks(), worker.workflow_slots()},
                       .activity_slots = {status.activities(), worker.activity_slots()},
                       .stopping = status.draining(),
                       .build_id = worker.build_id()});
  }
  return workers;
}

void Client::DrainWorker(const WorkerInfo& worker) const {
  auto request = RequestForQueue<pb::DrainWorkerRequest>(worker.task_queue);
  request.set_session(worker.session);
  connection_->Call(std::move(request));
}

TaskQueueInfo Client::DescribeTaskQueue(const std::string& task_queue) const {
  return QueueOf(connection_->Call(RequestForQueue<pb::DescribeTaskQueueRequest>(task_queue)));
}

std::vector<TaskQueueInfo> Client::TaskQueues() const {
  const pb::ListTaskQueuesResponse response = connection_->Call(pb::ListTaskQueuesRequest());
  return response.queues() | std::views::transform(QueueOf) | std::ranges::to<std::vector>();
}

void Client::SetBuildRouting(const std::string& task_queue, const BuildRouting& routing) const {
  auto request = RequestForQueue<pb::UpdateTaskQueueRequest>(task_queue);
  request.mutable_builds()->set_current(CheckedText("the build id", routing.current));
  request.mutable_builds()->set_ramp(CheckedText("the build id", routing.ramp));
  request.mutable_builds()->set_ramp_percent(routing.ramp_percent);
  connection_->Call(std::move(request));
}

void Client::SetQueueLimits(const std::string& task_queue, const QueueLimits& limits) const {
  auto request = RequestForQueue<pb::UpdateTaskQueueRequest>(task_queue);
  request.mutable_limits()->set_per_second(limits.per_second);
  request.mutable_limits()->set_at_once(limits.at_once);
  connection_->Call(std::move(request));
}

}  // namespace swarmflow
