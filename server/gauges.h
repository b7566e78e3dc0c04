#pragma once

#include "server/cluster/router.h"
#include "server/postgres/postgres_catalog.h"

namespace swarmflow::server {

// Only the longest backlogs get series of their own.
inline constexpr int kMaxQueuesShown = 100;

// Sets the gauges of a server's state. `router` is null while it is not a member. Call it within a turn.
void ShowGauges(Router* router, const PostgresCatalog::Backlogs& parked, TimePoint now);

}  // namespace swarmflow::server
