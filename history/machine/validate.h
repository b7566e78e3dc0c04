#pragma once

// Checks on what callers send. `what` names the value in the error.

#include <string_view>

#include "common/contracts/limits.h"
#include "common/contracts/protocol.h"
#include "common/result.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::history {

// A name must not be empty or too long, nor contain NUL, which PostgreSQL cannot store in text.
Result<> ValidateName(std::string_view what, std::string_view name, std::size_t limit = kMaxNameBytes);
Result<> ValidateNameIfSet(std::string_view what, std::string_view name, std::size_t limit = kMaxNameBytes);
Result<> ValidateSize(std::string_view what, std::size_t size, std::size_t limit = kMaxPayloadBytes);
Result<> ValidatePayload(std::string_view what, const pb::Payload& payload);
Result<> ValidateDuration(std::string_view what, std::int64_t millis);
Result<> ValidateAttribute(std::string_view key, std::string_view value);
Result<> ValidateAttributeCount(std::size_t count);
Result<> ValidateAttributes(const google::protobuf::Map<std::string, std::string>& attributes);
Result<> ValidateTypedAttribute(std::string_view key, const pb::TypedValue& value);
Result<> ValidateFilter(const pb::ListFilter& filter);
Result<> ValidatePriority(const pb::Priority& priority);
Result<> ValidateHeaders(const google::protobuf::RepeatedPtrField<pb::Entry>& headers);
Result<> ValidateReason(const std::string& reason);
Result<> ValidateWorkflowId(std::string_view id);
Result<> ValidateUpdate(const pb::Update& update);
// An empty id is accepted.
Result<> ValidateRunId(std::string_view run_id);

// Returns `failure` or, if it is too large to store, a failure that says so.
pb::Failure BoundedFailure(pb::Failure failure);

}  // namespace swarmflow::history
