// The calls that describe runs and the cluster, and those for namespaces.
#include "common/time.h"
#include "worker_sdk/client/connection.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/client/event_json.h"

namespace swarmflow {
namespace {

using internal::CheckedText;
using internal::FromProto;
using internal::TimeIfSet;

RunSummary SummaryOf(const pb::RunSummary& run) {
  return {.workflow_id = run.workflow_id(),
          .run_id = run.run_id(),
          .workflow_type = run.workflow_type(),
          .task_queue = run.task_queue(),
          .status = static_cast<RunStatus>(run.status()),
          .start_time = FromMillis(run.start_time_ms()),
          .close_time = TimeIfSet(run.close_time_ms()),
          .attributes = {run.attributes().begin(), run.attributes().end()},
          .typed_attributes = FromProto(run.typed_attributes()),
          .build_id = run.build_id(),
          .first_start_time = FromMillis(run.chain_start_time_ms()),
          .stuck_reason = run.stuck_reason()};
}

PendingActivity ActivityOf(const pb::PendingTask& task) {
  return {
      .number = task.seq(),
      .type = task.activity_type(),
      .state = static_cast<PendingActivity::State>(task.state()),
      .attempt = task.attempt(),
      .last_failure = task.has_last_failure() ? std::optional(FromProto(task.last_failure())) : std::nullopt,
      .task_queue = task.task_queue(),
      .worker = task.worker(),
      .since = FromMillis(task.since_time_ms()),
      .cancel_requested = task.cancel_requested(),
      .heartbeat =
          task.has_heartbeat_details() ? std::optional(FromProto(task.heartbeat_details())) : std::nullopt,
      .paused = task.paused()};
}

template <class Request>
Request NamespaceRequest(const NamespaceInfo& settings) {
  Request request;
  request.mutable_settings()->set_name(CheckedText("the namespace", settings.name));
  request.mutable_settings()->set_retention_ms(settings.retention.count());
  return request;
}

}  // namespace

RunDescription Client::Describe(const std::string& id, const std::string& run_id) const {
  auto request = internal::RequestFor<pb::DescribeWorkflowRequest>(id);
  request.set_run_id(CheckedText("the run id", run_id));
  const pb::DescribeWorkflowResponse response = connection_->Call(std::move(request));

  RunDescription run{SummaryOf(response.run())};
  run.first_run_id = response.chain_id();
  run.attempt = response.attempt();
  run.parent_id = response.parent().workflow_id();
  run.history_events = response.history_events();
  run.history_bytes = response.history_bytes();
  for (const auto& [key, value] : response.memo()) run.memo[key] = FromProto(value);
  run.memo.erase(kNoResetMemo);
  if (const auto dropped = run.memo.extract(kDroppedMemo))
    run.dropped = internal::DroppedIn(dropped.mapped());
  const pb::Outcome outcome = OutcomeOf(response.closing_event());
  if (outcome.has_result()) run.result = FromProto(outcome.result());
  if (outcome.has_failure()) run.failure = FromProto(outcome.failure());
  run.cancel_requested = response.cancel_requested();
  run.delayed_until = TimeIfSet(response.delayed_until_time_ms());
  run.deadline = TimeIfSet(response.deadline_time_ms());

  run.pending_activity_count = response.pending_activities();
  for (const pb::PendingTask& task : response.pending()) {
    if (task.seq() != kWorkflowTaskSeq) run.pending_activities.push_back(ActivityOf(task));
    if (task.seq() == kWorkflowTaskSeq) run.workflow_task_failing = task.has_last_failure();
  }
  run.pending_child_count = response.pending_children();
  for (const pb::PendingChild& child : response.children())
    run.pending_children.push_back({child.workflow_id(), child.workflow_type()});
  for (const pb::Update& update : response.updates())
    run.pending_updates.push_back({update.id(), update.name()});
  run.pending_timer_count = response.pending_timers();
  run.next_timer = TimeIfSet(response.next_timer_time_ms());
  run.unserved = response.unserved();
  run.obstacles.assign(response.obstacles().begin(), response.obstacles().end());
  return run;
}

std::vector<HistoryEvent> Client::History(const std::string& id, const std::string& run_id,
                                          std::int64_t after_event_id) const {
  auto request = internal::RequestFor<pb::GetHistoryRequest>(id);
  request.set_run_id(CheckedText("the run id", run_id));
  request.set_after_event_id(after_event_id);
  std::vector<HistoryEvent> events;
  while (true) {
    const pb::GetHistoryResponse page = connection_->Call(request);
    for (const pb::Event& event : page.events()) events.push_back(FromProto(event));
    if (!page.more()) return events;
    request.set_run_id(page.run_id());
    request.set_after_event_id(events.back().id);
  }
}

RunPage Client::List(const RunFilter& filter, std::uint32_t page_size, const std::string& page_token) const {
  pb::ListWorkflowsRequest request;
  *request.mutable_filter() = internal::CheckedFilter(filter);
  request.set_page_size(page_size);
  request.set_page_token(CheckedText("the page token", page_token));
  const pb::ListWorkflowsResponse page = connection_->Call(std::move(request));
  return {page.runs() | std::views::transform(SummaryOf) | std::ranges::to<std::vector>(),
          page.next_page_token()};
}

std::int64_t Client::Count(const RunFilter& filter) const {
  pb::CountWorkflowsRequest request;
  *request.mutable_filter() = internal::CheckedFilter(filter);
  return connection_->Call(std::move(request)).runs();
}

void Client::CreateNamespace(const NamespaceInfo& settings) const {
  connection_->Call(NamespaceRequest<pb::CreateNamespaceRequest>(settings));
}

void Client::UpdateNamespace(const NamespaceInfo& settings) const {
  connection_->Call(NamespaceRequest<pb::UpdateNamespaceRequest>(settings));
}

std::vector<NamespaceInfo> Client::Namespaces() const {
  const pb::ListNamespacesResponse response = connection_->Call(pb::ListNamespacesRequest());
  std::vector<NamespaceInfo> namespaces;
  for (const pb::Namespace& settings : response.namespaces())
    namespaces.push_back({settings.name(), Duration(settings.retention_ms())});
  return namespaces;
}

ClusterInfo Client::DescribeCluster() const {
  const pb::DescribeClusterResponse response = connection_->Call(pb::DescribeClusterRequest());
  ClusterInfo cluster{.shards = response.shards(), .schema_version = response.schema_version()};
  for (const pb::DescribeClusterResponse::Server& server : response.servers()) {
    cluster.servers.push_back({server.name(),
                               server.address(),
                               server.version(),
                               {server.services().begin(), server.services().end()},
                               server.history_shards(),
                               server.matching_shards(),
                               FromMillis(server.start_time_ms()),
                               server.on_probation()});
  }
  return cluster;
}

std::string Client::CheckHealth(bool this_server) const {
  pb::CheckHealthRequest request;
  request.set_this_server(this_server);
  return connection_->Call(request).version();
}

}  // namespace swarmflow
