#pragma once

#include "activities/storage/run_folder.h"

namespace swarmflow::training {

// Writes the event file of a part that has been logged, and takes what it replaces out of the earlier ones.
// Repeating it does no harm.
//
// TensorBoard does not notice when a file that it has open is replaced, so each new part gets a file. It also
// keeps every file open, so each 16 earlier files are joined into one, and each 16 of those again.
void WriteBoardEvents(const RunFolder& folder, std::int64_t part, std::string_view lines);

}  // namespace swarmflow::training
