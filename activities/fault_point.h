#pragma once

#include <cstdint>
#include <string_view>

namespace swarmflow::training {

// Lets a test strike at an exact moment. If SWARMFLOW_FAULT_DIR is set and holds a file called NAME or
// NAME-STEP, the process deletes it and stops itself with SIGSTOP; the test then kills what it likes.
void FaultPoint(std::string_view name, std::int64_t step);

}  // namespace swarmflow::training
