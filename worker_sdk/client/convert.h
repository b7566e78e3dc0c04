#pragma once

// Between the SDK's public types and the protocol's messages. Text is made valid UTF-8 on its way out,
// because a server cannot parse a message that holds anything else.

#include <exception>

#include "common/contracts/protocol.h"
#include "swarmflow/failure.h"
#include "swarmflow/options.h"

namespace swarmflow::internal {

using Entries = google::protobuf::RepeatedPtrField<pb::Entry>;

// For headers and metadata. Of entries with one key, the last counts.
Entries ToProto(const Headers& headers);
Headers FromProto(const Entries& entries);

pb::TypedValue ToProto(const TypedValue& value);
std::map<std::string, TypedValue> FromProto(
    const google::protobuf::Map<std::string, pb::TypedValue>& attributes);

pb::Payload ToProto(Payload payload);
Payload FromProto(const pb::Payload& payload);

pb::Failure ToProto(const Failure& failure);
Failure FromProto(const pb::Failure& failure);

// Any exception, as a failure.
pb::Failure ToProto(const std::exception_ptr& error);

// Fills in every field except the activity's number, type and input.
pb::ActivityScheduled ToProto(const ActivityOptions& options);

// Converts everything except the workflow id.
pb::WorkflowSpec ToProto(const StartSpec& start);
StartSpec FromProto(const pb::WorkflowSpec& spec);

// The failure, not to be retried, of a call whose payload is over the limit; nothing if it fits.
std::optional<Failure> CheckSize(std::string_view what, const Payload& payload);

// Reads kDroppedMemo.
std::vector<std::string> DroppedIn(const Payload& memo);

// Makes the failure to report when encoding a result has thrown `error`.
Failure UnencodableResult(const std::exception& error);

}  // namespace swarmflow::internal
