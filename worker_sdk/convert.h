#pragma once

// Between the SDK's public types and the protocol's messages. Text is made valid UTF-8 on its way out,
// because a server cannot parse a message that holds anything else.

#include <exception>

#include "common/protocol.h"
#include "swarmflow/failure.h"
#include "swarmflow/workflow.h"

namespace swarmflow::internal {

pb::Payload ToProto(Payload payload);
Payload FromProto(const pb::Payload& payload);

pb::Failure ToProto(const Failure& failure);
Failure FromProto(const pb::Failure& failure);

// Any exception, as a failure.
pb::Failure ToProto(const std::exception_ptr& error);

// All but the number, type and input.
pb::ActivityScheduled ToProto(const ActivityOptions& options);

// The failure, not to be retried, of a call whose payload is over the limit; nothing if it fits.
std::optional<Failure> CheckSize(std::string_view what, const Payload& payload);

// "ActivityScheduled", and the like.
std::string EventType(const pb::Event& event);

// The fields of the event's one kind, as HistoryEvent::attributes has them.
nlohmann::ordered_json EventAttributes(const pb::Event& event);

}  // namespace swarmflow::internal
