#pragma once

#include <cstdint>
#include <string_view>

namespace swarmflow::training {

// These let a test strike at an exact moment. If SWARMFLOW_FAULT_DIR is set and holds a file called NAME or
// NAME-STEP, the first deletes it and returns true.
bool FaultAsked(std::string_view name, std::int64_t step);
// The process then stops itself with SIGSTOP, and the test kills what it likes.
void FaultPoint(std::string_view name, std::int64_t step);

}  // namespace swarmflow::training
