#pragma once

#include <array>
#include <optional>

#include "common/contracts/shards.h"
#include "common/time.h"

namespace swarmflow::server {

enum Role : std::uint8_t { kHistory, kMatching };
inline constexpr std::array kRoles = {kHistory, kMatching};
inline constexpr std::array<std::string_view, 2> kRoleNames = {"history", "matching"};

struct Member {
  std::string name;
  std::string address;
  std::string version;
  TimePoint started_at;
  std::array<bool, 2> offers{};  // Both arrays are indexed by Role.
  std::array<ShardLease, 2> shard_leases;
  // The server is new, and others have lately died soon after starting.
  bool on_probation = false;

  bool operator==(const Member&) const = default;
};

// A recent snapshot of which server holds which shards. It is only a routing hint: a server that is asked for
// a shard that it does not hold refuses.
struct ClusterView {
  int shard_count = 1;
  int schema_version = 0;
  std::vector<Member> members;  // In the order of their names.

  // Returns null while no server holds the shard.
  [[nodiscard]] const Member* OwnerOf(Role role, int shard) const;
  [[nodiscard]] int Unowned(Role role) const;

  // The shards that a member should hold now: those that rendezvous hashing assigns to it, except any that
  // another member still holds. When a member joins or leaves, no shard moves between the others. A member on
  // probation gets shards only if no other can take them.
  [[nodiscard]] std::vector<int> ShareOf(const std::string& name, Role role) const;

  bool operator==(const ClusterView&) const = default;
};

}  // namespace swarmflow::server
