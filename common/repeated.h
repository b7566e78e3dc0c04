#pragma once

// As std::erase_if and std::erase, for a message's repeated field. The Protobuf of the CUDA build has
// neither.

#include <algorithm>
#include <cstdint>

namespace swarmflow {

void EraseIf(auto& field, const auto& unwanted) {
  field.erase(std::remove_if(field.begin(), field.end(), unwanted), field.end());
}

void Erase(auto& field, const auto& value) {
  EraseIf(field, [&](const auto& each) { return each == value; });
}

template <class Repeated>
void KeepLast(Repeated& items, std::int64_t count) {
  if (items.size() > count) items.erase(items.begin(), items.end() - count);
}

}  // namespace swarmflow
