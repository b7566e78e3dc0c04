#pragma once

#include "tests/simulation/cluster/stores.h"
#include "tests/simulation/cluster/wires.h"

namespace swarmflow::simulation {

// A server process: the real engine, supervised as server::ClusterSession does it.
class ServerNode final : private server::Network {
 public:
  ServerNode(World& world, Wires& wires, Database& database, const std::string& name,
             std::array<bool, 2> offers);

  // Call these in turns of their own. A server that is stopped starts again after `downtime`, if one is
  // given.
  void Start(Duration delay);
  void Crash(std::optional<Duration> downtime);
  void Leave(Duration downtime);
  void Freeze(Duration duration) { process_.Freeze(duration); }

  // The tasks that its matching service has queued, or counts against workers' slots.
  [[nodiscard]] std::size_t TasksInMatching();

 private:
  // What one lease runs on.
  struct HeldService {
    HeldService(ServerNode& node, ShardLease held);

    ShardLease lease;
    Lane lane;
    FencedStore store;
    FencedSessions sessions;
  };

  void Relay(const std::string& address, pb::RelayedCall call, Reply<pb::RelayedAnswer> reply) override;
  std::shared_ptr<Link<pb::FromWorker>> RelayWork(const std::string& address,
                                                  Receiver<pb::ToWorker> receiver) override;
  std::shared_ptr<Link<pb::ToMatching>> Feed(const std::string& address,
                                             Receiver<pb::ToHistory> receiver) override;
  void KeepOnly(const std::set<std::string>& addresses) override;

  void Reconcile();
  void ReacquireShards(server::Role role, std::vector<int> share);
  void Publish(server::ClusterView view);
  void End(server::Role role);
  void Halt();
  void Fail();

  World& world_;
  Wires& wires_;
  Database& database_;
  server::Member self_;
  Process process_;
  Alarm step_;  // The supervisor's next, each in a turn of its own.
  Alarm lease_end_;
  bool gone_for_good_ = false;
  std::optional<Lane> catalog_lane_;
  std::optional<server::MemoryCatalog> catalog_;
  std::array<std::optional<HeldService>, 2> services_;  // By Role.
  std::optional<server::Engine> engine_;
};

}  // namespace swarmflow::simulation
