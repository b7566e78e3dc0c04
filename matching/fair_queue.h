#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "matching/routing.h"

namespace swarmflow::matching {

// The waiting tasks of one queue. A lower priority level goes first. Within a level the fairness keys take
// turns, and a key's own tasks go in the order in which they became due. A task that no worker can take just
// now holds up no other.
class FairQueue {
  using Offers = std::multimap<std::int64_t, pb::TaskOffer>;  // By time.
  using Routes = std::map<Route, Offers>;
  struct Flow {
    std::string fairness_key;
    Routes routes;
  };
  struct Level {
    std::list<Flow> turns;  // The key whose turn is next comes first.
    std::unordered_map<std::string_view, std::list<Flow>::iterator> by_key;
  };
  using Levels = std::map<std::uint32_t, Level>;

 public:
  // Where a task waits. It stays valid until that task is erased.
  struct Place {
    [[nodiscard]] const pb::TaskOffer& Offer() const { return offer->second; }
    [[nodiscard]] const Route& GetRoute() const { return route->first; }

    Levels::iterator level;
    std::list<Flow>::iterator flow;
    Routes::iterator route;
    Offers::iterator offer;
  };

  Place Push(pb::TaskOffer offer, Route route);
  void Erase(const Place& place);

  // Finds the next task among the routes for which `can_start` holds, and ends its key's turn.
  std::optional<Place> Next(const std::function<bool(const Route&)>& can_start);

  [[nodiscard]] std::size_t Size() const { return size_; }
  // When the oldest task became due, or 0.
  [[nodiscard]] std::int64_t OldestTimeMs() const;

 private:
  Levels levels_;
  std::size_t size_ = 0;
};

}  // namespace swarmflow::matching
