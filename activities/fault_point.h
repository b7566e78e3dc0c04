#pragma once

#include <string_view>

namespace swarmflow::training {

// Lets a test strike at an exact moment. If SWARMFLOW_FAULT_DIR is set and holds a file called `name`,
// the process deletes the file and stops itself with SIGSTOP; the test then kills what it likes.
void FaultPoint(std::string_view name);

}  // namespace swarmflow::training
