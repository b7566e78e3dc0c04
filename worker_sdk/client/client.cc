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
using internal::ToProto;

template <class Request>
Request RequestWithReason(const std::string& workflow_id, const std::string& reason) {
  auto request = RequestFor<Request>(workflow_id);
  request.set_reason(ValidUtf8(reason));
  return request;
}

// Repeats a call that the server holds for 10 s at most, until `is_final` holds of its answer. Gives the
// last answer if the timeout comes first.
template <class Request, class IsFinal>
auto LongPoll(internal::Connection& connection, Request& request, Duration timeout, const IsFinal& is_final) {
  const TimePoint deadline = timeout == Duration(0) ? kNever : connection.Now() + timeout;
  while (true) {
    if (deadline != kNever) request.set_wait_ms(std::max(deadline - connection.Now(), Duration(1)).count());
    auto response = connection.Call(request);
    if (is_final(response) || connection.Now() >= deadline) return response;
  }
}

}  // namespace

WorkflowHandle<Payload> Client::StartRun(const StartSpec& start) const {
  auto request = RequestFor<pb::StartWorkflowRequest>(start.options.id);
  *request.mutable_spec() = CheckedSpec(start);
  pb::RunReference run;
  connection_->InterceptCall({CallInfo::Kind::kStart, start.type, start.options.id},
                             [&](const Headers& headers) {
                               *request.mutable_spec()->mutable_headers() = ToProto(headers);
                               run = connection_->Call(request);
                             });
  return {start.options.id, run.chain_id(), run.started()};
}

Payload Client::AwaitResult(const std::string& id, const std::string& first_run_id, Duration timeout) const {
  auto request = RequestFor<pb::AwaitWorkflowRequest>(id);
  request.set_chain_id(CheckedText("the run id", first_run_id));
  const pb::AwaitWorkflowResponse response =
      LongPoll(*connection_, request, timeout, std::mem_fn(&pb::AwaitWorkflowResponse::has_closing_event));
  if (!response.has_closing_event())
    throw RpcError(RpcError::Code::kTimedOut,
                   std::format("after {}, workflow '{}' is still running", FormatDuration(timeout), id));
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
  pb::RunReference run;
  connection_->InterceptCall({CallInfo::Kind::kSignal, std::string(name), id}, [&](const Headers& headers) {
    *request.mutable_signal()->mutable_headers() = ToProto(headers);
    if (request.has_start()) *request.mutable_start()->mutable_headers() = ToProto(headers);
    run = connection_->Call(request);
  });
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

  pb::UpdateWorkflowResponse response;
  connection_->InterceptCall({CallInfo::Kind::kUpdate, std::string(name), id}, [&](const Headers& headers) {
    *update.mutable_headers() = ToProto(headers);
    if (request.has_start()) *request.mutable_start()->mutable_headers() = ToProto(headers);
    response =
        LongPoll(*connection_, request, options.timeout, [&](const pb::UpdateWorkflowResponse& answer) {
          if (answer.started()) request.clear_start();
          return answer.has_outcome();
        });
    if (response.outcome().has_failure())
      throw UpdateError(FromProto(response.outcome().failure()), !response.accepted());
    if (response.has_outcome()) return;
    throw RpcError(
        RpcError::Code::kTimedOut,
        std::format(
            "after {}, {}; repeat the call with update id '{}' to wait on", FormatDuration(options.timeout),
            response.accepted() ? "the update's handler is still running" : "no worker has taken the update",
            update.id()));
  });
  return FromProto(response.outcome().result());
}

Payload Client::AskQuery(const std::string& id, std::string_view name, Payload input) const {
  auto request = RequestFor<pb::QueryWorkflowRequest>(id);
  request.mutable_query()->set_name(CheckedText("the query's name", name));
  *request.mutable_query()->mutable_input() = CheckedPayload("the query", std::move(input));
  Payload answer;
  connection_->InterceptCall({CallInfo::Kind::kQuery, std::string(name), id}, [&](const Headers& headers) {
    *request.mutable_query()->mutable_headers() = ToProto(headers);
    answer = FromProto(connection_->Call(request));
  });
  return answer;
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

void Client::Move(const std::string& id, const std::string& build_id) const {
  auto request = RequestFor<pb::MoveWorkflowRequest>(id);
  request.set_build_id(CheckedText("the build id", build_id));
  connection_->Call(std::move(request));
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
  *request.mutable_outcome()->mutable_failure() = ToProto(failure);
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
