#include "server/cluster/cluster_session.h"

#include "common/log.h"
#include "history/postgres/commit.h"
#include "server/gauges.h"

namespace swarmflow::server {
namespace {

constexpr Duration kMaintenanceInterval{1000};
// Counting a long backlog takes the database a while.
constexpr Duration kParkedCountInterval{10'000};

}  // namespace

ClusterSession::ClusterSession(EngineSlot& slot, Network& network, const ServeOptions& options,
                               const Membership& membership, history::Connection& connection)
    : slot_(slot),
      options_(options),
      membership_(membership),
      connection_(connection),
      catalog_thread_(slot.loop, options.database_url, [this](std::string why) { Fail(std::move(why)); }),
      catalog_(catalog_thread_) {
  slot_.loop.Turn([&] {
    engine_ = std::make_unique<Engine>(slot_.loop, options.name, catalog_, &network);
    lease_end_.emplace(slot_.loop);
  });
}

ClusterSession::~ClusterSession() {
  slot_.loop.Turn([this] { Halt(); });
}

void ClusterSession::Reconcile() {
  const SteadyTime now = std::chrono::steady_clock::now();
  if (now - renewed_at_ >= options_.shard_lease / 10) Renew();
  ClusterView view = membership_.ReadView(connection_);
  bool changed = false;
  for (const Role role : kRoles) {
    const std::vector<int> share = view.ShareOf(options_.name, role);
    if (share == (services_[role] ? services_[role]->lease.shards : std::vector<int>())) continue;
    ReacquireShards(role, share, view.shard_count);
    changed = true;
  }
  if (changed) view = membership_.ReadView(connection_);
  if (!std::ranges::contains(view.members, options_.name, &Member::name)) throw history::ShardsLost();

  const bool maintenance_due = changed || now - maintained_at_ >= kMaintenanceInterval;
  if (maintenance_due) maintained_at_ = now;
  std::string failure;
  slot_.loop.Turn([&] {
    failure = failure_;
    if (!engine_) return;
    if (view != engine_->GetRouter().View()) engine_->GetRouter().SetView(std::move(view));
    if (std::exchange(slot_.engine, engine_.get()) == nullptr) Log().info("ready");
    if (maintenance_due) RunMaintenance();
  });
  if (!failure.empty()) throw std::runtime_error(failure);
}

void ClusterSession::Renew() {
  renewed_at_ = std::chrono::steady_clock::now();
  const TimePoint end = WallClock() + options_.shard_lease;
  membership_.Renew(connection_);
  // End the session if the lease runs out. Serving on would be safe, but callers and workers are better sent
  // elsewhere than kept waiting.
  slot_.loop.Turn([&] {
    if (lease_end_) lease_end_->Set(end, [this] { Fail("it has not answered for a whole lease"); });
  });
}

void ClusterSession::ReacquireShards(Role role, const std::vector<int>& share, int shard_count) {
  std::unique_ptr<HeldService> old;
  slot_.loop.Turn([&] {
    End(role);
    old = std::move(services_[role]);
  });
  auto held = std::make_unique<HeldService>(membership_.Take(connection_, role, share, shard_count));
  const ShardLease& lease = held->lease;
  Log({{"service", std::string(kRoleNames[role])}, {"epoch", std::to_string(lease.epoch)}})
      .info("holding {} of {} {} shards", lease.shards.size(), shard_count, kRoleNames[role]);
  if (lease.shards.empty()) return;

  const auto new_thread = [&] -> history::DatabaseThread& {
    return held->threads.emplace_back(slot_.loop, options_.database_url,
                                      [this](std::string why) { Fail(std::move(why)); });
  };
  matching::Stored sessions;
  history::DatabaseThread& writes = new_thread();
  if (role == kHistory) {
    held->store.emplace(writes, new_thread(), lease);
  } else {
    sessions = held->sessions.emplace(writes, lease).ReadAll(connection_);
  }
  slot_.loop.Turn([&] {
    if (!engine_) return;
    Router& router = engine_->GetRouter();
    if (role == kHistory) {
      router.BeginHistory(*held->store, lease, {});
    } else {
      router.BeginMatching(*held->sessions, lease, options_.worker_lease, sessions);
      router.Matching()->Service().Open();
    }
    services_[role] = std::move(held);
  });
}

void ClusterSession::RunMaintenance() {
  const TimePoint now = slot_.loop.Now();
  HistoryHost* history = engine_->GetRouter().History();
  if (history == nullptr) parked_.clear();
  ShowGauges(&engine_->GetRouter(), parked_, now);
  if (history == nullptr || std::exchange(maintaining_, true)) return;
  engine_->ApplyRetention();
  if (options_.has_metrics && now - parked_read_at_ >= kParkedCountInterval) {
    parked_read_at_ = now;
    catalog_.ReadParked(history->GetShardLease().shards, kMaxQueuesShown,
                        [this](PostgresCatalog::Backlogs parked) { parked_ = std::move(parked); });
  }
  catalog_.ForgetOldRequests([this] { maintaining_ = false; });
}

void ClusterSession::Fail(std::string why) {
  if (failure_.empty()) failure_ = std::move(why);
  Halt();
}

void ClusterSession::End(Role role) {
  if (!services_[role]) return;
  for (history::DatabaseThread& thread : services_[role]->threads) thread.Close();
  if (engine_) engine_->GetRouter().End(role);
}

void ClusterSession::Halt() {
  slot_.engine = nullptr;
  slot_.why_unavailable = "it is reconnecting to its database";
  catalog_thread_.Close();
  for (const Role role : kRoles) End(role);
  // Workers that we only relay are better served by a server that knows where their queues are.
  if (engine_) engine_->GetRouter().SetView({});
  engine_.reset();
  lease_end_.reset();
  ShowGauges(nullptr, {}, slot_.loop.Now());
}

}  // namespace swarmflow::server
