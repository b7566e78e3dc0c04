#pragma once

// Who is in the cluster, and who holds which shards. PostgreSQL decides both. A lease only keeps servers from
// taking each other's shards; what makes a former owner harmless is the epoch, which every write checks. So
// it is safe to give a server up early, as soon as PostgreSQL has lost its connection.

#include "history/postgres/database_thread.h"
#include "server/cluster/cluster_view.h"

namespace swarmflow::server {

// The cluster membership of one server process. Its methods block, and throw as the connection does.
class Membership {
 public:
  Membership(Member self, Duration lease);

  // Ends this process's earlier membership, if any is left, and begins another. The first call also replaces
  // any server of the same name, taking it for this server before a restart. Later calls return false while
  // another live server has that name. The membership lasts only as long as `connection`.
  [[nodiscard]] bool Join(history::Connection& connection);
  // Extends the lease, by the database's clock. Throws ShardsLost if this server is no longer a member.
  void Renew(history::Connection& connection) const;
  // Frees our shards at once.
  void Leave(history::Connection& connection) const;

  // Removes the servers whose leases have run out or whose connections have closed, and then reads the view.
  [[nodiscard]] ClusterView ReadView(history::Connection& connection) const;

  // Ends this server's shard lease for `role`, and begins a new lease on whichever of `shards` are free.
  ShardLease Take(history::Connection& connection, Role role, const std::vector<int>& shards,
                  int shard_count) const;

 private:
  void RemoveLost(history::Connection& connection) const;

  const Member self_;
  const Duration lease_;
  const std::int64_t instance_;
  bool joined_before_ = false;
};

}  // namespace swarmflow::server
