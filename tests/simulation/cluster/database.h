#pragma once

#include "server/cluster/cluster_view.h"
#include "server/memory_catalog.h"
#include "tests/simulation/world.h"

namespace swarmflow::simulation {

inline constexpr Duration kShardLease{1500};

// A safeguard to take away, to show that the checks would miss it.
enum class Sabotage : std::uint8_t { kNone, kNoDeduplication, kNoFence };

// What PostgreSQL holds. The methods about members follow server::Membership, statement for statement.
class Database : public server::MemoryDatabase {
 public:
  Database(World& world, int shard_count, Sabotage sabotage)
      : world_(world), shard_count_(shard_count), sabotage_(sabotage) {}

  // Replaces a member of the same name, and so ends its shard leases.
  void Join(const server::Member& member);
  // The member's connection has closed, so the next Look gives it up.
  void HangUp(const std::string& name);
  // False if the member has been given up.
  [[nodiscard]] bool Renew(const std::string& name);
  void Leave(const std::string& name) { members_.erase(name); }
  server::ClusterView Look();
  // Empty if the member has been given up.
  std::optional<ShardLease> Take(const std::string& name, server::Role role, const std::vector<int>& shards);

  // The fence: whether the lease is still in force.
  [[nodiscard]] bool Admits(const ShardLease& lease) const;
  void NoteLoad(const ShardLease& lease, const history::WorkflowKey& key);
  // False if it was refused, and then nothing is written.
  bool Commit(const ShardLease& lease, const history::Batch& batch);
  [[nodiscard]] bool FindsRequests() const { return sabotage_ != Sabotage::kNoDeduplication; }

 private:
  struct Lease {
    server::Member member;
    TimePoint until;
    TimePoint probation_until;
  };

  void NoteLoss(const Lease& lost);
  [[nodiscard]] server::ClusterView View() const;
  [[nodiscard]] bool Follows(const std::string& run_id, const history::RunChange& change) const;

  World& world_;
  const int shard_count_;
  const Sabotage sabotage_;
  std::map<std::string, Lease> members_;
  std::map<history::WorkflowKey, std::int64_t> loaded_by_;             // The highest epoch.
  std::map<std::pair<std::string, TimePoint>, Duration> short_lives_;  // By a process's name and start.
  std::int64_t last_epoch_ = 0;
};

}  // namespace swarmflow::simulation
