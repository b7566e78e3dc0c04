// Converts events to and from the JSON form that people read and exported histories use, without loss.
#pragma once

#include "common/contracts/protocol.h"
#include "swarmflow/descriptions.h"

namespace swarmflow::internal {

// "ActivityScheduled", and the like.
std::string EventType(const pb::Event& event);

HistoryEvent FromProto(const pb::Event& event);
// Throws a std::exception that says what does not fit.
pb::Event ToProto(const HistoryEvent& event);

}  // namespace swarmflow::internal
