#include "matching/fair_queue.h"

namespace swarmflow::matching {

FairQueue::Place FairQueue::Push(pb::TaskOffer offer, Route route) {
  const auto level = levels_.try_emplace(LevelOf(offer.priority())).first;
  auto& [turns, by_key] = level->second;
  auto keyed = by_key.find(offer.priority().fairness_key());
  if (keyed == by_key.end()) {
    const auto flow = turns.emplace(turns.end(), offer.priority().fairness_key());
    keyed = by_key.emplace(flow->fairness_key, flow).first;
  }
  const auto routed = keyed->second->routes.try_emplace(std::move(route)).first;
  const std::int64_t time = offer.time_ms();
  ++size_;
  return {level, keyed->second, routed,
          routed->second.emplace_hint(routed->second.end(), time, std::move(offer))};
}

void FairQueue::Erase(const Place& place) {
  --size_;
  place.route->second.erase(place.offer);
  if (place.route->second.empty()) place.flow->routes.erase(place.route);
  if (!place.flow->routes.empty()) return;
  Level& level = place.level->second;
  level.by_key.erase(place.flow->fairness_key);
  level.turns.erase(place.flow);
  if (level.turns.empty()) levels_.erase(place.level);
}

std::optional<FairQueue::Place> FairQueue::Next(const std::function<bool(const Route&)>& can_start) {
  for (auto level = levels_.begin(); level != levels_.end(); ++level) {
    std::list<Flow>& turns = level->second.turns;
    for (auto flow = turns.begin(); flow != turns.end(); ++flow) {
      std::optional<Place> oldest;
      for (auto route = flow->routes.begin(); route != flow->routes.end(); ++route) {
        const auto first = route->second.begin();
        if ((!oldest || first->first < oldest->offer->first) && can_start(route->first))
          oldest = {level, flow, route, first};
      }
      if (!oldest) continue;
      turns.splice(turns.end(), turns, flow);
      return oldest;
    }
  }
  return std::nullopt;
}

std::int64_t FairQueue::OldestTimeMs() const {
  std::int64_t oldest = size_ == 0 ? 0 : std::numeric_limits<std::int64_t>::max();
  for (const Level& level : levels_ | std::views::values) {
    for (const Flow& flow : level.turns) {
      for (const Offers& offers : flow.routes | std::views::values)
        oldest = std::min(oldest, offers.begin()->first);
    }
  }
  return oldest;
}

}  // namespace swarmflow::matching
