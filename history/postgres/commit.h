#pragma once

#include "common/contracts/shards.h"
#include "history/postgres/database_thread.h"
#include "history/store.h"

namespace swarmflow::history {

class ShardsLost : public std::runtime_error {
 public:
  ShardsLost() : std::runtime_error("this server's lease ran out, and its shards were taken") {}
};

// The fencing query, which returns a row if the shard lease whose epoch is $1 is in force. A takeover deletes
// that row, so the lock makes the takeover wait for the statement, or the statement see the takeover.
inline constexpr std::string_view kFence = "SELECT FROM swarmflow.tenures WHERE epoch = $1 FOR SHARE";

// Writes the whole batch in one statement, if the lease is still in force, and says whether it was. If it
// throws, the batch may or may not have been written.
[[nodiscard]] bool WriteBatch(Connection& connection, const ShardLease& lease, const Batch& batch);

}  // namespace swarmflow::history
