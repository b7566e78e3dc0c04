#pragma once

// Workflow ids hash to history's shards, and task queues to matching's. Each service has the same number.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace swarmflow {

inline constexpr int kDefaultShardCount = 64;
inline constexpr int kMaxShardCount = 1024;

// Stored with runs and sessions, so it never changes.
inline int ShardOf(std::string_view space, std::string_view name, int shard_count) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const std::string_view part : {space, std::string_view("\0", 1), name}) {
    for (const char byte : part) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  }
  return static_cast<int>((hash ^ (hash >> 32)) % shard_count);
}

// One server's hold on some of one service's shards. Its set never changes: to hold more or fewer, the
// server ends the lease and begins another.
struct ShardLease {
  std::int64_t epoch = 0;   // Never used again. Every write checks that it is still in force.
  std::vector<int> shards;  // In order.
  int shard_count = 1;      // In the whole cluster.

  [[nodiscard]] bool Holds(std::string_view space, std::string_view name) const {
    return std::ranges::binary_search(shards, ShardOf(space, name, shard_count));
  }
  bool operator==(const ShardLease&) const = default;
};

}  // namespace swarmflow
