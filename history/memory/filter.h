#pragma once

#include "history/memory/store.h"

namespace swarmflow::history {

// The runs that a list's filter selects, in no order.
std::vector<pb::RunSummary> SelectRuns(const MemoryTables& tables, const std::string& space,
                                       const pb::ListFilter& filter);

}  // namespace swarmflow::history
