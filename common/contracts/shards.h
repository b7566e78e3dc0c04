#pragma once

// Workflow ids hash to history's shards, and task queues to matching's. Both have the same number of shards.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace swarmflow {

inline constexpr int kDefaultShardCount = 64;
inline constexpr int kMaxShardCount = 1024;

// The result is stored with runs and sessions, so this hash function must never change.
inline int ShardOf(std::string_view space, std::string_view name, int shard_count) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const std::string_view part : {space, std::string_view("\0", 1), name}) {
    for (const char byte : part) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  }
  return static_cast<int>((hash ^ (hash >> 32)) % shard_count);
}

// One server's ownership of some of one service's shards. The set of shards never changes: to hold more or
// fewer, the server ends the lease and begins another. The SQL table of shard leases is called `tenures`.
struct ShardLease {
  std::int64_t epoch = 0;   // Never reused. Every write checks that this epoch is still in force.
  std::vector<int> shards;  // In order.
  int shard_count = 1;      // In the whole cluster.

  [[nodiscard]] bool Holds(std::string_view space, std::string_view name) const {
    return std::ranges::binary_search(shards, ShardOf(space, name, shard_count));
  }
  bool operator==(const ShardLease&) const = default;
};

}  // namespace swarmflow
