#pragma once

// The commands of one workflow task are recorded all together, or not at all.

#include "common/result.h"
#include "history/machine/transition.h"

namespace swarmflow::history {

using Commands = google::protobuf::RepeatedPtrField<pb::Event>;

Result<> ValidateCommands(const Run& run, const Commands& commands);

// `commands` must be valid.
void RecordCommands(Transition& change, Commands commands);

}  // namespace swarmflow::history
