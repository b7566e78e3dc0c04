#pragma once

#include <cstdint>

namespace swarmflow {

// For a message's repeated field.
template <class Repeated>
void KeepLast(Repeated& items, std::int64_t count) {
  if (items.size() > count) items.erase(items.begin(), items.end() - count);
}

}  // namespace swarmflow
