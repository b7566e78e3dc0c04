#include "swarmflow/client.h"

#include <array>

#include "common/limits.h"
#include "common/random.h"
#include "common/text.h"
#include "worker_sdk/connection.h"
#include "worker_sdk/convert.h"

namespace swarmflow {
namespace {

using internal::FromProto;
using Stub = internal::Connection::Stub;

// The server could not even parse these two kinds of mistake, so they are refused here.
std::string CheckedText(std::string_view what, std::string_view text) {
  if (ValidUtf8(text) != text)
    throw RpcError(RpcError::Code::kInvalidArgument, std::format("{} is not valid UTF-8", what));
  return std::string(text);
}

pb::Payload CheckedPayload(std::string_view what, Payload payload) {
  if (const auto too_large = internal::CheckSize(what, payload)) {
    throw RpcError(RpcError::Code::kInvalidArgument, too_large->message);
  }
  return internal::ToProto(std::move(payload));
}

template <class Request>
Request RequestFor(const std::string& workflow_id) {
  Request request;
  request.set_workflow_id(CheckedText("the workflow id", workflow_id));
  if constexpr (requires { request.set_request_id(""); }) request.set_request_id(MakeUuid());
  return request;
}

pb::StopWorkflowRequest StopRequest(const std::string& workflow_id, const std::string& reason) {
  auto request = RequestFor<pb::StopWorkflowRequest>(workflow_id);
  request.set_reason(ValidUtf8(reason));
  return request;
}

std::optional<TimePoint> TimeIfSet(std::int64_t millis) {
  return millis == 0 ? std::nullopt : std::optional(FromMillis(millis));
}

RunSummary SummaryOf(const pb::RunSummary& run) {
  return {.workflow_id = run.workflow_id(),
          .run_id = run.run_id(),
          .workflow_type = run.workflow_type(),
          .task_queue = run.task_queue(),
          .status = static_cast<RunStatus>(run.status()),
          .start_time = FromMillis(run.start_time_ms()),
          .close_time = TimeIfSet(run.close_time_ms())};
}

std::optional<WorkflowError> ErrorOfEnding(const pb::Event& closing) {
  if (closing.has_workflow_failed())
    return WorkflowError(RunStatus::kFailed, FromProto(closing.workflow_failed().failure()));
  if (closing.has_workflow_canceled()) {
    return WorkflowError(RunStatus::kCanceled,
                         {.kind = Failure::Kind::kCanceled, .message = "the workflow was canceled"});
  }
  if (!closing.has_workflow_terminated()) return std::nullopt;
  const std::string& reason = closing.workflow_terminated().reason();
  return WorkflowError(RunStatus::kTerminated,
                       {.type = "Terminated",
                        .message = "the workflow was terminated" + (reason.empty() ? "" : ": " + reason)});
}

}  // namespace

std::string_view ToString(RunStatus status) {
  constexpr std::array kNames = {"running",  "completed",  "failed",
                                 "canceled", "terminated", "continued_as_new"};
  const auto index = static_cast<std::size_t>(status);
  return index < kNames.size() ? kNames[index] : "unknown";
}

Client::Client(const ClientOptions& options) : connection_(std::make_shared<internal::Connection>(options)) {}

std::string Client::StartRun(std::string_view type, Payload input, const StartOptions& options) const {
  auto request = RequestFor<pb::StartWorkflowRequest>(options.id);
  request.set_workflow_type(CheckedText("the workflow type", type));
  request.set_task_queue(CheckedText("the task queue", options.task_queue));
  request.set_task_timeout_ms(options.task_timeout.count());
  *request.mutable_input() = CheckedPayload("the workflow's input", std::move(input));
  for (const auto& [key, value] : options.memo) {
    (*request.mutable_memo())[CheckedText("a memo key", key)] = CheckedPayload("the memo", value);
  }
  return connection_->Call(&Stub::StartWorkflow, std::move(request)).run_id();
}

Payload Client::AwaitResult(const std::string& id, const std::string& first_run_id) const {
  auto request = RequestFor<pb::AwaitWorkflowRequest>(id);
  request.set_chain_id(CheckedText("the run id", first_run_id));
  pb::AwaitWorkflowResponse response;
  while (!response.has_closing_event()) response = connection_->Call(&Stub::AwaitWorkflow, request);
  if (const std::optional<WorkflowError> error = ErrorOfEnding(response.closing_event()))
    throw WorkflowError(*error);
  return FromProto(response.closing_event().workflow_completed().result());
}

void Client::SendSignal(const std::string& id, std::string_view name, Payload input) const {
  auto request = RequestFor<pb::SignalWorkflowRequest>(id);
  request.set_name(CheckedText("the signal's name", name));
  *request.mutable_input() = CheckedPayload("the signal", std::move(input));
  connection_->Call(&Stub::SignalWorkflow, std::move(request));
}

Payload Client::AskQuery(const std::string& id, std::string_view name, Payload input) const {
  auto request = RequestFor<pb::QueryWorkflowRequest>(id);
  request.mutable_query()->set_name(CheckedText("the query's name", name));
  *request.mutable_query()->mutable_input() = CheckedPayload("the query", std::move(input));
  return FromProto(connection_->Call(&Stub::QueryWorkflow, std::move(request)));
}

void Client::Cancel(const std::string& id, const std::string& reason) const {
  connection_->Call(&Stub::CancelWorkflow, StopRequest(id, reason));
}

void Client::Terminate(const std::string& id, const std::string& reason) const {
  connection_->Call(&Stub::TerminateWorkflow, StopRequest(id, reason));
}

RunDescription Client::Describe(const std::string& id, const std::string& run_id) const {
  auto request = RequestFor<pb::DescribeWorkflowRequest>(id);
  request.set_run_id(CheckedText("the run id", run_id));
  const pb::DescribeWorkflowResponse response =
      connection_->Call(&Stub::DescribeWorkflow, std::move(request));

  RunDescription run{SummaryOf(response.run())};
  run.history_events = response.history_events();
  run.history_bytes = response.history_bytes();
  for (const auto& [key, value] : response.memo()) run.memo[key] = FromProto(value);
  const pb::Event& closing = response.closing_event();
  if (closing.has_workflow_completed()) run.result = FromProto(closing.workflow_completed().result());
  run.failure =
      ErrorOfEnding(closing).transform([](const WorkflowError& error) { return error.GetFailure(); });
  run.pending_activity_count = response.pending_activities();
  for (const pb::PendingTask& task : response.pending()) {
    if (task.seq() == kWorkflowTaskSeq) continue;
    run.pending_activities.push_back({.number = task.seq(),
                                      .type = task.activity_type(),
                                      .state = static_cast<PendingActivity::State>(task.state()),
                                      .attempt = task.attempt(),
                                      .last_failure = task.has_last_failure()
                                                          ? std::optional(FromProto(task.last_failure()))
                                                          : std::nullopt});
  }
  run.next_timer = TimeIfSet(response.next_timer_time_ms());
  run.obstacles.assign(response.obstacles().begin(), response.obstacles().end());
  return run;
}

std::vector<HistoryEvent> Client::History(const std::string& id, const std::string& run_id) const {
  auto request = RequestFor<pb::GetHistoryRequest>(id);
  request.set_run_id(CheckedText("the run id", run_id));
  std::vector<HistoryEvent> events;
  while (true) {
    const pb::GetHistoryResponse page = connection_->Call(&Stub::GetHistory, request);
    for (const pb::Event& event : page.events()) {
      events.push_back({event.id(), FromMillis(event.time_ms()), internal::EventType(event),
                        internal::EventAttributes(event)});
    }
    if (!page.more()) return events;
    request.set_run_id(page.run_id());
    request.set_after_event_id(events.back().id);
  }
}

std::vector<RunSummary> Client::List(std::size_t limit) const {
  std::vector<RunSummary> runs;
  pb::ListWorkflowsRequest request;
  while (runs.size() < limit) {
    request.set_page_size(static_cast<std::uint32_t>(std::min<std::size_t>(limit - runs.size(), 1000)));
    const pb::ListWorkflowsResponse page = connection_->Call(&Stub::ListWorkflows, request);
    for (const pb::RunSummary& run : page.runs()) runs.push_back(SummaryOf(run));
    if (page.next_page_token().empty()) break;
    request.set_page_token(page.next_page_token());
  }
  return runs;
}

std::vector<WorkerInfo> Client::Workers(const std::string& task_queue) const {
  pb::ListWorkersRequest request;
  request.set_task_queue(CheckedText("the task queue", task_queue));
  const pb::ListWorkersResponse response = connection_->Call(&Stub::ListWorkers, std::move(request));
  std::vector<WorkerInfo> workers;
  for (const pb::Registration& worker : response.workers()) {
    workers.push_back({worker.session(),
                       worker.name(),
                       worker.task_queue(),
                       {worker.labels().begin(), worker.labels().end()}});
  }
  return workers;
}

void Client::CreateNamespace(const std::string& name) const {
  pb::CreateNamespaceRequest request;
  request.set_name(CheckedText("the namespace", name));
  connection_->Call(&Stub::CreateNamespace, std::move(request));
}

std::string Client::CheckHealth() const {
  return connection_->Call(&Stub::CheckHealth, pb::CheckHealthRequest()).version();
}

}  // namespace swarmflow
