#pragma once

#include "history/postgres/shards.h"
#include "history/store.h"

namespace swarmflow::history {

// Writes the whole batch in one statement, if all its shards are still at `epochs`, and says whether
// they were. If it throws, the batch may or may not have been written.
[[nodiscard]] bool WriteBatch(Connection& connection, const Epochs& epochs, const Batch& batch);

}  // namespace swarmflow::history
