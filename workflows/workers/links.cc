#include "workflows/workers/links.h"

#include <cmath>
#include <set>
#include "common/time.h"
#include "workflows/placement/plan.h"

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;

// It keeps the state within one payload. Further links count as fast.
constexpr int kMaxLinks = 4096;
// Of a CPU's core, until some worker has been measured.
constexpr double kTypicalMultiplicationsPerSecond = 3e10;

LinkId IdOf(const v1::MeasuredLink& link) { return {link.one(), link.other()}; }

bool IsUsable(const WorkerPool::Entry* entry) {
  return entry != nullptr && IsStaying(*entry) && entry->status() == WorkerPool::Entry::FIT;
}

}  // namespace

void Links::Record(const Pair& pair, const std::optional<v1::LinkSpeed>& speed, TimePoint now) {
  auto& links = *state_.mutable_links();
  erase_if(links, [&](const v1::MeasuredLink& link) {
    return workers_.Find(link.one()) == nullptr || workers_.Find(link.other()) == nullptr;
  });
  const LinkId id = LinkBetween(pair.first, pair.second);
  const auto found = std::ranges::find(links, id, IdOf);
  if (found == links.end() && links.size() >= kMaxLinks) return;
  v1::MeasuredLink& link = found == links.end() ? *links.Add() : *found;
  link.set_one(id.first);
  link.set_other(id.second);
  link.set_time_ms(ToMillis(now));
  link.set_count(link.count() + 1);
  if (!speed) return;
  // Whatever else was using the link or the processors has only made it seem slower.
  const v1::LinkSpeed before = link.has_last() ? link.last() : *speed;
  link.mutable_speed()->set_bytes_per_second(std::max(before.bytes_per_second(), speed->bytes_per_second()));
  link.mutable_speed()->set_round_trip_seconds(
      std::min(before.round_trip_seconds(), speed->round_trip_seconds()));
  *link.mutable_last() = *speed;
}

std::vector<Links::Pair> Links::Unmeasured(const Config& config, const v1::Plan& plan) const {
  std::vector<Pair> pairs;
  if (config.placement.balance == Balance::kEven) return pairs;
  std::set<LinkId> known(std::from_range, state_.links() | std::views::transform(IdOf));
  const auto use = [&](const v1::StagePlan& one, const v1::StagePlan& other) {
    if (&one != &other && std::ssize(known) < kMaxLinks &&
        known.insert(LinkBetween(one.worker(), other.worker())).second)
      pairs.emplace_back(one.worker(), other.worker());
  };
  for (const v1::PipelinePlan& pipeline : plan.pipelines()) {
    for (int next = 1; next < pipeline.stages_size(); ++next)
      use(pipeline.stages(next - 1), pipeline.stages(next));
    if (config.SharesTiedWeight()) use(pipeline.stages(0), *pipeline.stages().rbegin());
  }
  ForEachReplicaPair(plan, use);
  return pairs;
}

std::vector<Links::Pair> Links::Due(TimePoint now) const {
  std::vector<Pair> pairs;
  for (const v1::MeasuredLink& link : state_.links()) {
    const Duration interval = std::min<Duration>(500ms * (1 << (2 * std::min(link.count(), 6U))), 30min);
    if (now - FromMillis(link.time_ms()) < interval) continue;
    const WorkerPool::Entry* one = workers_.Find(link.one());
    const WorkerPool::Entry* other = workers_.Find(link.other());
    if (IsUsable(one) && IsUsable(other) && !IsLocal(one->worker(), other->worker(), link.speed()))
      pairs.emplace_back(one->worker(), other->worker());
  }
  return pairs;
}

Network Links::ForPlanner(const Config& config, TimePoint now) const {
  if (config.placement.balance == Balance::kEven) return {};
  std::map<LinkId, v1::LinkSpeed> speeds;
  for (const v1::MeasuredLink& link : state_.links() | std::views::filter(&v1::MeasuredLink::has_speed))
    speeds[IdOf(link)] = link.speed();
  const auto tokens = static_cast<double>(config.batch.microbatch_size * config.model.context);
  return {std::move(speeds), workers_.UsualSpeed(now).value_or(kTypicalMultiplicationsPerSecond / tokens)};
}

std::string Links::Summary() const {
  std::string text;
  for (const v1::MeasuredLink& link : state_.links())
    text += std::format(" {}/{}", std::ilogb(link.speed().bytes_per_second()),
                        std::ilogb(1e-3 + link.speed().round_trip_seconds()));
  return text;
}

}  // namespace swarmflow::training
