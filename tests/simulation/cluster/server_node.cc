#include "tests/simulation/cluster/server_node.h"

namespace swarmflow::simulation {
namespace {

constexpr Duration kWorkerLease{2000};
constexpr Duration kLongPoll{2000};

}  // namespace

ServerNode::HeldService::HeldService(ServerNode& node, ShardLease held)
    : lease(std::move(held)),
      lane(node.world_, node.process_, [&node] { node.Fail(); }),
      store(node.world_, node.database_, lane, lease),
      sessions(node.database_, lane, lease) {}

ServerNode::ServerNode(World& world, Wires& wires, Database& database, const std::string& name,
                       std::array<bool, 2> offers)
    : world_(world),
      wires_(wires),
      database_(database),
      self_{.name = name, .address = name, .offers = offers},
      process_(world, name),
      step_(process_),
      lease_end_(process_) {
  wires_.Listen(process_, nullptr);
}

void ServerNode::Start(Duration delay) {
  step_.Set(world_.Now() + delay, [this] {
    if (self_.started_at == TimePoint()) self_.started_at = world_.Now();
    database_.Join(self_);
    catalog_lane_.emplace(world_, process_, [this] { Fail(); });
    catalog_.emplace(database_, catalog_lane_->Reader());
    engine_.emplace(process_, self_.name, *catalog_, static_cast<server::Network*>(this));
    Reconcile();
  });
}

void ServerNode::Crash(std::optional<Duration> downtime) {
  wires_.Cut(
      [&](const std::string& from, const std::string& to) { return from == self_.name || to == self_.name; });
  Halt();
  // A host that dies closes no connection, and is given up only by its lease.
  if (world_.OneIn(2)) database_.HangUp(self_.name);
  self_.started_at = {};
  process_.Freeze({});
  gone_for_good_ = !downtime;
  if (downtime) Start(*downtime);
}

void ServerNode::Leave(Duration downtime) {
  process_.After({}, [this, downtime] {
    Halt();
    database_.Leave(self_.name);
    if (!gone_for_good_) Start(downtime);
  });
}

void ServerNode::Reconcile() {
  if (!database_.Renew(self_.name)) {
    Fail();
    return;
  }
  // A process that thaws may get some work done before this alarm's thread runs.
  lease_end_.Set(world_.Now() + kShardLease * world_.Between(1, 3), [this] { Fail(); });
  server::ClusterView view = database_.Look();
  for (const server::Role role : server::kRoles) {
    std::vector<int> share = view.ShareOf(self_.name, role);
    if (share == (services_[role] ? services_[role]->lease.shards : std::vector<int>())) continue;
    ReacquireShards(role, std::move(share));
    return;
  }
  step_.Set(world_.Now() + world_.Millis(0, 3),
            [this, view = std::move(view)] mutable { Publish(std::move(view)); });
}

void ServerNode::ReacquireShards(server::Role role, std::vector<int> share) {
  End(role);
  step_.Set(world_.Now() + world_.Millis(1, 10), [this, role, share = std::move(share)] {
    const std::optional<ShardLease> lease = database_.Take(self_.name, role, share);
    if (!lease) {
      Fail();
      return;
    }
    step_.Set(world_.Now() + world_.Millis(1, 10), [this] { Reconcile(); });
    if (lease->shards.empty()) return;
    HeldService& held = services_[role].emplace(*this, *lease);
    server::Router& router = engine_->GetRouter();
    if (role == server::kHistory) {
      router.BeginHistory(held.store, *lease,
                          {.random = [this] { return world_.Random(); },
                           .long_poll = kLongPoll,
                           .cache = history::CacheLimits{.idle_bytes = 1, .waiting_bytes = 1}});
    } else {
      router.BeginMatching(held.sessions, *lease, kWorkerLease, held.sessions.ReadAll());
      router.Matching()->Service().Open();
    }
  });
}

void ServerNode::Publish(server::ClusterView view) {
  if (view != engine_->GetRouter().View()) engine_->GetRouter().SetView(std::move(view));
  wires_.Listen(process_, &*engine_);
  step_.Set(world_.Now() + world_.Millis(100, 200), [this] { Reconcile(); });
}

void ServerNode::End(server::Role role) {
  if (!services_[role]) return;
  services_[role]->lane.Close();
  engine_->GetRouter().End(role);
  services_[role].reset();
}

void ServerNode::Halt() {
  step_.Set(kNever, nullptr);
  lease_end_.Set(kNever, nullptr);
  if (!engine_) return;
  wires_.Listen(process_, nullptr);
  catalog_lane_->Close();
  for (const server::Role role : server::kRoles) End(role);
  engine_->GetRouter().SetView({});
  engine_.reset();
}

void ServerNode::Fail() {
  Halt();
  Start(world_.Millis(5, 300));
}

std::size_t ServerNode::TasksInMatching() {
  server::MatchingHost* host = engine_ ? engine_->GetRouter().Matching() : nullptr;
  if (host == nullptr) return 0;
  std::size_t tasks = 0;
  for (const QueueKey& queue : host->Service().Queues().Keys())
    tasks += host->Service().Queues().Describe(queue).tasks();
  const pb::QueueStatus status = host->Service().Status("default", "");
  for (const pb::WorkerStatus& worker : status.workers())
    tasks += worker.workflow_tasks() + worker.activities();
  return tasks;
}

void ServerNode::Relay(const std::string& address, pb::RelayedCall call, Reply<pb::RelayedAnswer> reply) {
  world_.Count(kCallRelayed);
  wires_.Call(
      process_, address,
      [call = std::move(call)](server::Engine& engine, Reply<pb::RelayedAnswer> back) {
        engine.GetRouter().OnRelayed(call, std::move(back));
      },
      std::move(reply));
}

std::shared_ptr<Link<pb::FromWorker>> ServerNode::RelayWork(const std::string& address,
                                                            Receiver<pb::ToWorker> receiver) {
  world_.Count(kWorkerRelayed);
  return wires_.Open<pb::FromWorker>(process_, address, std::move(receiver),
                                     [](server::Engine& engine, auto far) {
                                       return engine.AcceptWorker(std::move(far), /*may_relay=*/false);
                                     });
}

std::shared_ptr<Link<pb::ToMatching>> ServerNode::Feed(const std::string& address,
                                                       Receiver<pb::ToHistory> receiver) {
  return wires_.Open<pb::ToMatching>(
      process_, address, std::move(receiver),
      [](server::Engine& engine, auto far) { return engine.GetRouter().AcceptFeed(std::move(far)); });
}

void ServerNode::KeepOnly(const std::set<std::string>& addresses) {
  wires_.Cut([&](const std::string& from, const std::string& to) {
    return from == self_.name && !addresses.contains(to);
  });
}

}  // namespace swarmflow::simulation
