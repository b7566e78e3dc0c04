#pragma once

#include <list>
#include <utility>

namespace swarmflow::history {

// A list of items that may be evicted, least recently used first, with the total bytes that they take.
template <class T>
class LruList {
  using Items = std::list<std::pair<T*, std::size_t>>;

 public:
  // An item's position, if the item is on an LRU list.
  class Position {
   public:
    void Leave() {
      if (lru_ == nullptr) return;
      lru_->bytes_ -= position_->second;
      std::exchange(lru_, nullptr)->items_.erase(position_);
    }

   private:
    friend LruList;
    LruList* lru_ = nullptr;
    Items::iterator position_;
  };

  void Put(T& item, Position& position, std::size_t bytes) {
    position.Leave();
    position.lru_ = this;
    position.position_ = items_.emplace(items_.end(), &item, bytes);
    bytes_ += bytes;
  }

  // Returns the oldest item if the list holds more than `limit` bytes, and otherwise null. The newest few
  // items stay, however large they are, so that a large run is not reloaded for each of its steps.
  [[nodiscard]] T* EvictionCandidate(std::size_t limit) const {
    constexpr std::size_t kAlwaysKept = 3;
    return bytes_ > limit && items_.size() > kAlwaysKept ? items_.front().first : nullptr;
  }

 private:
  Items items_;
  std::size_t bytes_ = 0;
};

}  // namespace swarmflow::history
