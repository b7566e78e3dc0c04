#pragma once

// Who is in the cluster, and who holds which shards. PostgreSQL decides both. A lease only keeps servers from
// taking each other's shards; what makes a former owner harmless is the epoch, which every write checks.

#include "history/postgres/database_thread.h"
#include "server/cluster/cluster_view.h"

namespace swarmflow::server {

// One life of one server process. Its methods block, and throw as the connection does.
class Membership {
 public:
  Membership(Member self, Duration lease);

  // Ends our earlier membership, if any is left, and begins another. The first time it also replaces a
  // server of our name, as an earlier life of ours. Later it returns false while one has that name.
  [[nodiscard]] bool Join(history::Connection& connection);
  // Extends the lease, by the database's clock. Throws ShardsLost if we have been given up.
  void Renew(history::Connection& connection) const;
  // Frees our shards at once.
  void Leave(history::Connection& connection) const;

  // First gives up the servers whose leases have run out.
  static ClusterView ReadView(history::Connection& connection);

  // Ends our lease of the service, and begins one of those of `shards` that are free.
  ShardLease Take(history::Connection& connection, Role role, const std::vector<int>& shards,
                  int shard_count) const;

 private:
  const Member self_;
  const Duration lease_;
  const std::int64_t instance_;
  bool joined_before_ = false;
};

}  // namespace swarmflow::server
