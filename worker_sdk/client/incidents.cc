// An operator's calls on one activity, and on many workflows at once.
#include "common/text.h"
#include "common/time.h"
#include "worker_sdk/client/connection.h"

namespace swarmflow {
namespace {

using internal::CheckedPayload;
using internal::CheckedText;

pb::SteerActivityRequest Steering(const std::string& id, std::uint32_t number) {
  auto request = internal::RequestFor<pb::SteerActivityRequest>(id);
  request.set_seq(number);
  return request;
}

pb::BulkAction CheckedAction(const BulkAction& action) {
  pb::BulkAction proto;
  using enum BulkAction::Kind;
  switch (action.kind) {
    case kUnset: break;
    case kTerminate: proto.mutable_terminate()->set_reason(ValidUtf8(action.reason)); break;
    case kCancel: proto.mutable_cancel()->set_reason(ValidUtf8(action.reason)); break;
    case kSignal:
      proto.mutable_signal()->set_name(CheckedText("the signal's name", action.signal));
      *proto.mutable_signal()->mutable_input() = CheckedPayload("the signal", action.input);
      break;
    case kDelete: proto.mutable_remove(); break;
    case kMove: proto.mutable_move()->set_build_id(CheckedText("the build id", action.build_id)); break;
  }
  return proto;
}

std::vector<BulkInfo> ListBulk(internal::Connection& connection, const std::string& operation_id) {
  pb::ListBulkOperationsRequest request;
  request.set_operation_id(CheckedText("the operation's id", operation_id));
  const pb::ListBulkOperationsResponse response = connection.Call(std::move(request));
  std::vector<BulkInfo> operations;
  for (const pb::BulkOperation& each : response.operations()) {
    operations.push_back({each.id(), static_cast<BulkAction::Kind>(each.action().kind_case()),
                          FromMillis(each.start_time_ms()), internal::TimeIfSet(each.close_time_ms()),
                          each.done(), each.skipped(), each.last_refusal()});
  }
  return operations;
}

}  // namespace

void Client::RetryActivity(const std::string& id, std::uint32_t number) const {
  pb::SteerActivityRequest request = Steering(id, number);
  request.mutable_retry();
  connection_->Call(std::move(request));
}

void Client::FailActivity(const std::string& id, std::uint32_t number, const std::string& reason) const {
  pb::SteerActivityRequest request = Steering(id, number);
  request.set_fail(ValidUtf8(reason));
  connection_->Call(std::move(request));
}

void Client::CompleteActivity(const std::string& id, std::uint32_t number, Payload result) const {
  pb::SteerActivityRequest request = Steering(id, number);
  *request.mutable_complete() = CheckedPayload("the activity's result", std::move(result));
  connection_->Call(std::move(request));
}

void Client::PauseActivity(const std::string& id, std::uint32_t number) const {
  pb::SteerActivityRequest request = Steering(id, number);
  request.mutable_pause();
  connection_->Call(std::move(request));
}

void Client::ResumeActivity(const std::string& id, std::uint32_t number) const {
  pb::SteerActivityRequest request = Steering(id, number);
  request.mutable_resume();
  connection_->Call(std::move(request));
}

std::string Client::StartBulk(const RunFilter& filter, const BulkAction& action) const {
  pb::StartBulkOperationRequest request;
  request.set_operation_id(connection_->NewId());
  *request.mutable_filter() = internal::CheckedFilter(filter);
  *request.mutable_action() = CheckedAction(action);
  connection_->Call(request);
  return request.operation_id();
}

BulkInfo Client::DescribeBulk(const std::string& operation_id) const {
  const std::vector<BulkInfo> found = ListBulk(*connection_, operation_id);
  if (!found.empty() && found.front().id == operation_id) return found.front();
  throw RpcError(
      RpcError::Code::kNotFound,
      std::format("namespace '{}' has no bulk operation '{}'; `swarmctl bulk list` shows those it has",
                  connection_->Namespace(), operation_id));
}

std::vector<BulkInfo> Client::BulkOperations() const { return ListBulk(*connection_, ""); }

}  // namespace swarmflow
