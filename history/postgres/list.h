// Store::List and Store::Count, in SQL.
#pragma once

#include "history/postgres/database_thread.h"
#include "history/store.h"

namespace swarmflow::history {

std::vector<pb::RunSummary> ListRuns(Connection& connection, const std::string& space,
                                     const pb::ListFilter& filter, const std::optional<ListPosition>& before,
                                     std::uint32_t count);
std::vector<pb::RunSummary> ListRunsById(Connection& connection, const std::string& space,
                                         const pb::ListFilter& filter, const std::string& after_id,
                                         std::uint32_t count);
std::int64_t CountRuns(Connection& connection, const std::string& space, const pb::ListFilter& filter);

}  // namespace swarmflow::history
