// The calls that start and steer workflows. The calls that describe them are in describe.cc.
#include "swarmflow/client.h"

#include "common/text.h"
#include "common/time.h"
#include "worker_sdk/client/connection.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/worker/attempt.h"

namespace swarmflow {
namespace {

using internal::CheckedPayload;
using internal::CheckedSpec;
using internal::CheckedText;
using internal::FromProto;
using internal::RequestFor;

template <class Request>
Request RequestWithReason(const std::string& workflow_id, const std::string& reason) {
  auto request = RequestFor<Request>(workflow_id);
  request.set_reason(ValidUtf8(reason));
  return request;
}

}  // namespace

WorkflowHandle<Payload> Client::StartRun(const StartSpec& start) const {
  auto request = RequestFor<pb::StartWorkflowRequest>(start.options.id);
  *request.mutable_spec() = CheckedSpec(start);
  const pb::RunReference run = connection_->Call(std::move(request));
  return {start.options.id, run.chain_id(), run.started()};
}

Payload Client::AwaitResult(const std::string& id, const std::string& first_run_id) const {
  auto request = RequestFor<pb::AwaitWorkflowRequest>(id);
  request.set_chain_id(CheckedText("the run id", first_run_id));
  pb::AwaitWorkflowResponse response;
  while (!response.has_closing_event()) response = connection_->Call(request);
  const pb::Outcome outcome = OutcomeOf(response.closing_event());
  if (outcome.has_result()) return FromProto(outcome.result());
  throw WorkflowError(static_cast<RunStatus>(StatusAfter(response.closing_event())),
                      FromProto(outcome.failure()));
}

WorkflowHandle<Payload> Client::SendSignal(const std::string& id, const StartSpec* start,
                                           std::string_view name, Payload input) const {
  auto request = RequestFor<pb::SignalWorkflowRequest>(id);
  request.mutable_signal()->set_name(CheckedText("the signal's name", name));
  *request.mutable_signal()->mutable_input() = CheckedPayload("the signal", std::move(input));
  if (start != nullptr) *request.mutable_start() = CheckedSpec(*start);
  const pb::RunReference run = connection_->Call(std::move(request));
  return {id, run.chain_id(), run.started()};
}

Payload Client::CallUpdate(const std::string& id, const StartSpec* start, std::string_view name,
                           Payload input, const UpdateOptions& options) const {
  auto request = RequestFor<pb::UpdateWorkflowRequest>(id);
  pb::Update& update = *request.mutable_update();
  update.set_id(options.id.empty() ? connection_->NewId() : CheckedText("the update's id", options.id));
  update.set_name(CheckedText("the update's name", name));
  *update.mutable_input() = CheckedPayload("the update's input", std::move(input));
  if (start != nullptr) *request.mutable_start() = CheckedSpec(*start);

  const TimePoint deadline = options.timeout > Duration(0) ? connection_->Now() + options.timeout : kNever;
  while (true) {
    if (deadline != kNever) request.set_wait_ms(std::max(deadline - connection_->Now(), Duration(1)).count());
    const pb::UpdateWorkflowResponse response = connection_->Call(request);
    if (response.outcome().has_result()) return FromProto(response.outcome().result());
    if (response.outcome().has_failure())
      throw UpdateError(FromProto(response.outcome().failure()), !response.accepted());
    if (response.started()) request.clear_start();
    if (connection_->Now() < deadline) continue;
    throw RpcError(
        RpcError::Code::kTimedOut,
        std::format(
            "after {}, {}; repeat the call with update id '{}' to wait on", FormatDuration(options.timeout),
            response.accepted() ? "the update's handler is still running" : "no worker has taken the update",
            update.id()));
  }
}

Payload Client::AskQuery(const std::string& id, std::string_view name, Payload input) const {
  auto request = RequestFor<pb::QueryWorkflowRequest>(id);
  request.mutable_query()->set_name(CheckedText("the query's name", name));
  *request.mutable_query()->mutable_input() = CheckedPayload("the query", std::move(input));
  return FromProto(connection_->Call(std::move(request)));
}

void Client::Cancel(const std::string& id, const std::string& reason) const {
  connection_->Call(RequestWithReason<pb::CancelWorkflowRequest>(id, reason));
}

void Client::Terminate(const std::string& id, const std::string& reason) const {
  connection_->Call(RequestWithReason<pb::TerminateWorkflowRequest>(id, reason));
}

void Client::Delete(const std::string& id) const {
  connection_->Call(RequestFor<pb::DeleteWorkflowRequest>(id));
}

std::string Client::Reset(const std::string& id, std::int64_t event_id, const std::string& reason,
                          const std::string& run_id) const {
  auto request = RequestWithReason<pb::ResetWorkflowRequest>(id, reason);
  request.set_event_id(event_id);
  request.set_run_id(CheckedText("the run id", run_id));
  return connection_->Call(std::move(request)).run_id();
}

void Client::CompleteAttempt(const std::string& token, Payload result) const {
  pb::FinishActivityRequest request;
  *request.mutable_token() = internal::ParseToken(token);
  *request.mutable_outcome()->mutable_result() = CheckedPayload("the activity's result", std::move(result));
  connection_->Call(std::move(request));
}

void Client::Fail(const std::string& token, const Failure& failure) const {
  pb::FinishActivityRequest request;
  *request.mutable_token() = internal::ParseToken(token);
  *request.mutable_outcome()->mutable_failure() = internal::ToProto(failure);
  connection_->Call(std::move(request));
}

bool Client::Heartbeat(const std::string& token, std::optional<Payload> details) const {
  pb::HeartbeatActivityRequest request;
  *request.mutable_heartbeat()->mutable_token() = internal::ParseToken(token);
  if (details)
    *request.mutable_heartbeat()->mutable_details() = CheckedPayload("the heartbeat", std::move(*details));
  return connection_->Call(std::move(request)).cancel_requested();
}

}  // namespace swarmflow
