#pragma once

#include "history/postgres/store.h"
#include "server/cluster/membership.h"
#include "server/engine_slot.h"
#include "server/postgres/postgres_catalog.h"
#include "server/server.h"

namespace swarmflow::server {

// One spell as a member of the cluster: an engine, its tenures and the connections that they run on. It
// serves until it is destroyed, the database fails it, or its lease runs out. Use it outside turns, from one
// thread, once the server has joined.
class Term {
 public:
  Term(EngineSlot& slot, Network& network, const ServeOptions& options, const Membership& membership,
       history::Connection& connection);
  Term(const Term&) = delete;
  Term& operator=(const Term&) = delete;
  ~Term();

  // Renews the lease if that is due, and gives up and takes shards until we hold our share. Throws once the
  // term is over.
  void Tend();

 private:
  using SteadyTime = std::chrono::steady_clock::time_point;

  // What one tenure runs on.
  struct Footing {
    Tenure tenure;
    std::list<history::Lane> lanes;
    std::optional<history::PostgresStore> store;
    std::optional<PostgresSessions> sessions;
  };

  void Renew();
  void Retake(Role role, const std::vector<int>& share, int shard_count);
  void KeepHouse();
  // These three run in turns.
  void Fail(std::string why);
  void End(Role role);
  void Halt();

  EngineSlot& slot_;
  const ServeOptions& options_;
  const Membership& membership_;
  history::Connection& connection_;
  SteadyTime renewed_at_;
  SteadyTime kept_house_at_;
  // The rest belongs to turns.
  std::string failure_;
  history::Lane catalog_lane_;
  PostgresCatalog catalog_;
  std::array<std::unique_ptr<Footing>, 2> footings_;  // By Role.
  std::unique_ptr<Engine> engine_;
  std::optional<Alarm> lease_end_;
  bool keeping_house_ = false;
  TimePoint parked_read_at_;
  PostgresCatalog::Backlogs parked_;
};

}  // namespace swarmflow::server
