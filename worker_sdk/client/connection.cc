#include "worker_sdk/client/connection.h"

#include "common/result.h"
#include "common/text.h"
#include "common/time.h"
#include "worker_sdk/client/convert.h"
#include "worker_sdk/client/interception.h"

namespace swarmflow::internal {

void Connection::InterceptCall(CallInfo call, const std::function<void(const Headers&)>& send) const {
  bool answered = false;
  Intercept(
      interceptors_,
      [&](Interceptor& each, const Interceptor::Next& next) { each.AroundClientCall(call, next); },
      [&] {
        send(call.headers);
        answered = true;
      });
  if (!answered)
    throw std::logic_error(
        "an interceptor returned although its call had not succeeded; it must call `next`, or throw");
}

std::string CheckedText(std::string_view what, std::string_view text) {
  if (ValidUtf8(text) != text)
    throw RpcError(RpcError::Code::kInvalidArgument, std::format("{} is not valid UTF-8", what));
  return std::string(text);
}

pb::Payload CheckedPayload(std::string_view what, Payload payload) {
  if (const auto too_large = CheckSize(what, payload))
    throw RpcError(RpcError::Code::kInvalidArgument, too_large->message);
  return ToProto(std::move(payload));
}

pb::WorkflowSpec CheckedSpec(const StartSpec& start) {
  CheckedText("the workflow type", start.type);
  CheckedText("the task queue", start.options.task_queue);
  CheckedPayload("the workflow's input", start.input);
  for (const auto& [key, value] : start.options.memo) CheckedPayload("the memo", value);
  return ToProto(start);
}

pb::ListFilter CheckedFilter(const RunFilter& filter) {
  // On the wire 0 is no bound, and no run is as old as 1970.
  const auto millis = [](std::optional<TimePoint> time) {
    return time ? std::max<std::int64_t>(ToMillis(*time), 1) : 0;
  };
  pb::ListFilter proto;
  for (const RunStatus status : filter.statuses) proto.add_statuses(static_cast<pb::RunStatus>(status));
  proto.set_workflow_id(CheckedText("the workflow id", filter.workflow_id));
  proto.set_workflow_type(CheckedText("the workflow type", filter.workflow_type));
  proto.set_task_queue(CheckedText("the task queue", filter.task_queue));
  proto.set_started_from_time_ms(millis(filter.started_from));
  proto.set_started_before_time_ms(millis(filter.started_before));
  proto.set_closed_from_time_ms(millis(filter.closed_from));
  proto.set_closed_before_time_ms(millis(filter.closed_before));
  for (const auto& [key, value] : filter.attributes) {
    (*proto.mutable_attributes())[CheckedText("an attribute's key", key)] =
        CheckedText("an attribute's value", value);
  }
  proto.set_id_prefix(CheckedText("the id's prefix", filter.id_prefix));
  for (const AttributeCondition& condition : filter.conditions) {
    pb::AttributeCondition& added = *proto.add_conditions();
    added.set_key(CheckedText("an attribute's key", condition.key));
    added.set_comparison(static_cast<pb::AttributeCondition::Comparison>(condition.comparison));
    *added.mutable_value() = ToProto(condition.value);
  }
  proto.set_build_id(CheckedText("the build id", filter.build_id));
  proto.set_newest(filter.newest);
  proto.set_stuck(filter.stuck);
  return proto;
}

RpcError ToRpcError(int code, const std::string& message) {
  switch (static_cast<Code>(code)) {
    case Code::kInvalidArgument: return {RpcError::Code::kInvalidArgument, message};
    case Code::kNotFound: return {RpcError::Code::kNotFound, message};
    case Code::kAlreadyExists: return {RpcError::Code::kAlreadyExists, message};
    case Code::kFailedPrecondition: return {RpcError::Code::kFailedPrecondition, message};
    case Code::kUnauthenticated:
    case Code::kPermissionDenied: return {RpcError::Code::kPermissionDenied, message};
    default: return {RpcError::Code::kUnavailable, message};
  }
}

}  // namespace swarmflow::internal
