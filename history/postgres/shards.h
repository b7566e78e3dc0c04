#pragma once

// Who may write. A lease only keeps servers from taking turns at the shards; what makes a former
// owner harmless is the epoch, which every write checks.

#include <optional>
#include <vector>

#include "history/machine/run.h"
#include "history/postgres/lane.h"

namespace swarmflow::history {

// The epoch at which each shard is held, by shard number.
using Epochs = std::vector<std::int64_t>;

class ShardsLost : public std::runtime_error {
 public:
  ShardsLost() : std::runtime_error("another server has taken the shards") {}
};

// Stored with every run, so it never changes.
int ShardOf(const WorkflowKey& key, std::size_t shard_count);

// Takes every shard, or returns nothing while another server's lease holds one. A server may always
// take shards back from its own name.
std::optional<Epochs> TakeShards(Connection& connection, const std::string& server, Duration lease);

// Extends the lease, by the database's clock, and says whether the shards are still ours.
bool RenewLease(Connection& connection, const std::string& server, Duration lease, const Epochs& epochs);

// Lets another server take over without waiting.
void EndLease(Connection& connection, const std::string& server);

}  // namespace swarmflow::history
