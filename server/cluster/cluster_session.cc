#include "server/cluster/cluster_session.h"

#include "common/log.h"
#include "history/postgres/commit.h"
#include "server/gauges.h"

namespace swarmflow::server {
namespace {

constexpr Duration kHousekeepingInterval{1000};
// Counting a long backlog takes the database a while.
constexpr Duration kParkedCountInterval{10'000};

}  // namespace

Term::Term(EngineSlot& slot, Network& network, const ServeOptions& options, const Membership& membership,
           history::Connection& connection)
    : slot_(slot),
      options_(options),
      membership_(membership),
      connection_(connection),
      catalog_lane_(slot.loop, options.database_url, [this](std::string why) { Fail(std::move(why)); }),
      catalog_(catalog_lane_) {
  slot_.loop.Turn([&] {
    engine_ = std::make_unique<Engine>(slot_.loop, options.name, catalog_, &network);
    lease_end_.emplace(slot_.loop);
  });
}

Term::~Term() {
  slot_.loop.Turn([this] { Halt(); });
}

void Term::Tend() {
  const SteadyTime now = std::chrono::steady_clock::now();
  if (now - renewed_at_ >= options_.shard_lease / 10) Renew();
  ClusterView view = Membership::Look(connection_);
  bool changed = false;
  for (const Role role : kRoles) {
    const std::vector<int> share = view.ShareOf(options_.name, role);
    if (share == (footings_[role] ? footings_[role]->tenure.shards : std::vector<int>())) continue;
    Retake(role, share, view.shard_count);
    changed = true;
  }
  if (changed) view = Membership::Look(connection_);
  if (!std::ranges::contains(view.members, options_.name, &Member::name)) throw history::ShardsLost();

  const bool house_due = changed || now - kept_house_at_ >= kHousekeepingInterval;
  if (house_due) kept_house_at_ = now;
  std::string failure;
  slot_.loop.Turn([&] {
    failure = failure_;
    if (!engine_) return;
    if (view != engine_->GetRouter().View()) engine_->GetRouter().SetView(std::move(view));
    if (std::exchange(slot_.engine, engine_.get()) == nullptr) Log().info("ready");
    if (house_due) KeepHouse();
  });
  if (!failure.empty()) throw std::runtime_error(failure);
}

void Term::Renew() {
  renewed_at_ = std::chrono::steady_clock::now();
  const TimePoint end = WallClock() + options_.shard_lease;
  membership_.Renew(connection_);
  // Nothing unsafe could happen after it. But callers and workers are better sent elsewhere than kept
  // waiting.
  slot_.loop.Turn([&] {
    if (lease_end_) lease_end_->Set(end, [this] { Fail("it has not answered for a whole lease"); });
  });
}

void Term::Retake(Role role, const std::vector<int>& share, int shard_count) {
  std::unique_ptr<Footing> old;
  slot_.loop.Turn([&] {
    End(role);
    old = std::move(footings_[role]);
  });
  auto footing = std::make_unique<Footing>(membership_.Take(connection_, role, share, shard_count));
  const Tenure& tenure = footing->tenure;
  Log({{"service", std::string(kRoleNames[role])}, {"epoch", std::to_string(tenure.epoch)}})
      .info("holding {} of {} {} shards", tenure.shards.size(), shard_count, kRoleNames[role]);
  if (tenure.shards.empty()) return;

  const auto new_lane = [&] -> history::Lane& {
    return footing->lanes.emplace_back(slot_.loop, options_.database_url,
                                       [this](std::string why) { Fail(std::move(why)); });
  };
  std::vector<pb::Registration> sessions;
  history::Lane& writes = new_lane();
  if (role == kHistory) {
    footing->store.emplace(writes, new_lane(), tenure);
  } else {
    sessions = footing->sessions.emplace(writes, tenure).ReadAll(connection_);
  }
  slot_.loop.Turn([&] {
    if (!engine_) return;
    Router& router = engine_->GetRouter();
    if (role == kHistory) {
      router.BeginHistory(*footing->store, tenure, {});
    } else {
      router.BeginMatching(*footing->sessions, tenure, options_.worker_lease, sessions);
      router.Matching()->Service().Open();
    }
    footings_[role] = std::move(footing);
  });
}

void Term::KeepHouse() {
  const TimePoint now = slot_.loop.Now();
  HistoryHost* history = engine_->GetRouter().History();
  if (history == nullptr) parked_.clear();
  ShowGauges(&engine_->GetRouter(), parked_, now);
  if (history == nullptr || std::exchange(keeping_house_, true)) return;
  engine_->ApplyRetention();
  if (options_.has_metrics && now - parked_read_at_ >= kParkedCountInterval) {
    parked_read_at_ = now;
    catalog_.ReadParked(history->GetTenure().shards, kMaxQueuesShown,
                        [this](PostgresCatalog::Backlogs parked) { parked_ = std::move(parked); });
  }
  catalog_.ForgetOldRequests([this] { keeping_house_ = false; });
}

void Term::Fail(std::string why) {
  if (failure_.empty()) failure_ = std::move(why);
  Halt();
}

void Term::End(Role role) {
  if (!footings_[role]) return;
  for (history::Lane& lane : footings_[role]->lanes) lane.Close();
  if (engine_) engine_->GetRouter().End(role);
}

void Term::Halt() {
  slot_.engine = nullptr;
  slot_.why_absent = "it is reconnecting to its database";
  catalog_lane_.Close();
  for (const Role role : kRoles) End(role);
  // Workers that we only relay are better served by a server that knows where their queues are.
  if (engine_) engine_->GetRouter().SetView({});
  engine_.reset();
  lease_end_.reset();
  ShowGauges(nullptr, {}, slot_.loop.Now());
}

}  // namespace swarmflow::server
