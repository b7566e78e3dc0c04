#include "tests/simulation/simulation.h"

#include "tests/simulation/clients.h"
#include "tests/simulation/cluster/server_node.h"
#include "tests/simulation/worker_node.h"

namespace swarmflow::simulation {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFaultSpan = 10s;
// Far below the workload's long timeouts, which would hide a lost task.
constexpr Duration kTimeToFinish = 90s;

class Cluster {
 public:
  Cluster(std::uint64_t seed, Sabotage sabotage)
      : world_(seed),
        database_(world_, world_.Between(1, 6), sabotage),
        wires_(world_),
        checker_(world_, database_),
        has_builds_(world_.OneIn(2)),
        clients_(world_, wires_, checker_, has_builds_) {
    AddServers();
    for (int worker = has_builds_ ? 4 : world_.Between(2, 3); worker > 0; --worker) {
      workers_
          .emplace_back(world_, wires_, database_, checker_, std::format("worker-{}", worker),
                        kQueues[worker % kQueues.size()], has_builds_ ? kBuilds[(worker - 1) / 2] : "")
          .Start(world_.Millis(0, 1000));
    }
    clients_.Start();
  }

  // Callbacks point everywhere, so none may be left when the parts go.
  ~Cluster() {
    clients_.StopAll();
    for (WorkerNode& worker : workers_) world_.Clock().Turn([&] { worker.Crash(std::nullopt); });
    for (ServerNode& node : servers_) world_.Clock().Turn([&] { node.Crash(std::nullopt); });
    world_.RunOut();
  }

  Outcome Run() {
    const int longest_calm = world_.Between(200, 1500);
    for (const TimePoint end = world_.Now() + kFaultSpan; world_.Now() < end && !world_.Violated();) {
      world_.Clock().Turn([this] { InjectFault(); });
      world_.RunFor(world_.Millis(1, longest_calm));
    }
    world_.EndFaults();
    const TimePoint deadline = world_.Now() + kTimeToFinish;
    while (!world_.Violated() && world_.Now() < deadline && !(clients_.Done() && Leftovers().empty()))
      world_.RunFor(250ms);
    if (world_.Violated()) return world_.GetVerdict();

    world_.Expect(clients_.Done(), "the clients have not finished");
    for (const std::string& leftover : Leftovers()) world_.Violate(leftover);
    if (!world_.Violated()) checker_.CheckHistories();
    return world_.GetVerdict();
  }

 private:
  void AddServers() {
    std::array<bool, 2> offered{};
    for (int left = world_.Between(1, 4); left > 0; --left) {
      const int roles = world_.Between(0, 3);
      std::array<bool, 2> offers = {roles != 0, roles != 1};
      for (const server::Role role : server::kRoles) {
        offers[role] |= left == 1 && !offered[role];
        offered[role] |= offers[role];
      }
      // The name decides which shards fall to it.
      const std::string name = std::format("server-{}-{}", left, world_.Between(0, 99));
      servers_.emplace_back(world_, wires_, database_, name, offers).Start(world_.Millis(0, 200));
    }
  }

  void InjectFault() {
    // On either side of the leases, and of the grace for a closed connection.
    const Duration span = world_.OneIn(2) ? world_.Millis(1, 500) : world_.Millis(500, 3500);
    switch (world_.Between(0, 10)) {
      case 0:
        if (world_.Strikes(kServerCrash)) world_.Pick(servers_).Crash(span);
        break;
      case 1:
        if (world_.Strikes(kServerLeave)) world_.Pick(servers_).Leave(span);
        break;
      case 2:
        if (world_.Strikes(kServerFreeze)) world_.Pick(servers_).Freeze(span + kShardLease / 2);
        break;
      case 3:
        if (world_.Strikes(kWorkerCrash)) world_.Pick(workers_).Crash(span);
        break;
      case 4:
        if (world_.Strikes(kWorkerFreeze)) world_.Pick(workers_).Freeze(span);
        break;
      case 10:
        if (world_.Strikes(kWorkerLeave)) world_.Pick(workers_).Leave(span);
        break;
      case 5:
      case 6: wires_.StallStream(); break;
      default: wires_.BreakStream();
    }
  }

  std::vector<std::string> Leftovers() {
    std::vector<std::string> left = checker_.Leftovers();
    if (std::ranges::any_of(workers_, &WorkerNode::HoldsTasks)) left.emplace_back("a worker holds tasks");
    if (std::ranges::any_of(servers_, &ServerNode::TasksInMatching))
      left.emplace_back("matching holds tasks");
    if (database_.sessions.size() != workers_.size())
      left.push_back(std::format("{} workers have {} sessions", workers_.size(), database_.sessions.size()));
    return left;
  }

  World world_;
  Database database_;
  Wires wires_;
  Checker checker_;
  const bool has_builds_;  // Each queue then has a worker of each.
  Clients clients_;
  std::deque<ServerNode> servers_;
  std::deque<WorkerNode> workers_;
};

}  // namespace

Outcome Simulate(std::uint64_t seed, Sabotage sabotage) { return Cluster(seed, sabotage).Run(); }

}  // namespace swarmflow::simulation
