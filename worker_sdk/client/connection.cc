#include "worker_sdk/client/connection.h"

#include "common/result.h"
#include "common/text.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow::internal {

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
