#pragma once

#include "history/postgres/store.h"
#include "server/cluster/membership.h"
#include "server/engine_slot.h"
#include "server/postgres/postgres_catalog.h"
#include "server/server.h"

namespace swarmflow::server {

// One period of a server's membership in the cluster: an engine, its shard leases and their database
// connections. The session serves until it is destroyed, a database call fails, or its lease runs out. Use it
// outside turns, from one thread, once the server has joined.
class ClusterSession {
 public:
  ClusterSession(EngineSlot& slot, Network& network, const ServeOptions& options,
                 const Membership& membership, history::Connection& connection);
  ClusterSession(const ClusterSession&) = delete;
  ClusterSession& operator=(const ClusterSession&) = delete;
  ~ClusterSession();

  // Renews the lease if that is due, and gives up and takes shards until we hold our share. Throws once the
  // session is over.
  void Reconcile();

 private:
  using SteadyTime = std::chrono::steady_clock::time_point;

  // One service's shard lease, with the database threads and the store that work under it.
  struct HeldService {
    ShardLease lease;
    std::list<history::DatabaseThread> threads;
    std::optional<history::PostgresStore> store;
    std::optional<PostgresSessions> sessions;
  };

  void Renew();
  void ReacquireShards(Role role, const std::vector<int>& share, int shard_count);
  void RunMaintenance();
  // These three run in turns.
  void Fail(std::string why);
  void End(Role role);
  void Halt();

  EngineSlot& slot_;
  const ServeOptions& options_;
  const Membership& membership_;
  history::Connection& connection_;
  SteadyTime renewed_at_;
  SteadyTime maintained_at_;
  // The members below may be used only within turns of the loop.
  std::string failure_;
  history::DatabaseThread catalog_thread_;
  PostgresCatalog catalog_;
  std::array<std::unique_ptr<HeldService>, 2> services_;  // By Role.
  std::unique_ptr<Engine> engine_;
  std::optional<Alarm> lease_end_;
  bool maintaining_ = false;
  TimePoint parked_read_at_;
  PostgresCatalog::Backlogs parked_;
};

}  // namespace swarmflow::server
