#pragma once

#include <list>
#include <utility>

namespace swarmflow::history {

// Things that may be evicted, the least recently used first, and the bytes that they take.
template <class T>
class Shelf {
  using Items = std::list<std::pair<T*, std::size_t>>;

 public:
  // Where a thing lies, if it is on any shelf.
  class Place {
   public:
    void Leave() {
      if (shelf_ == nullptr) return;
      shelf_->bytes_ -= position_->second;
      std::exchange(shelf_, nullptr)->items_.erase(position_);
    }

   private:
    friend Shelf;
    Shelf* shelf_ = nullptr;
    Items::iterator position_;
  };

  void Put(T& item, Place& place, std::size_t bytes) {
    place.Leave();
    place.shelf_ = this;
    place.position_ = items_.emplace(items_.end(), &item, bytes);
    bytes_ += bytes;
  }

  // The oldest, if the shelf holds more than `limit`. The newest few stay, however large they are, so that
  // a large run is not loaded for each of its steps.
  [[nodiscard]] T* Excess(std::size_t limit) const {
    constexpr std::size_t kAlwaysKept = 3;
    return bytes_ > limit && items_.size() > kAlwaysKept ? items_.front().first : nullptr;
  }

 private:
  Items items_;
  std::size_t bytes_ = 0;
};

}  // namespace swarmflow::history
