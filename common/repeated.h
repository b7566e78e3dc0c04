#pragma once

// As std::erase_if and std::erase, for a message's repeated field. The Protobuf of the CUDA build has
// neither.

#include <algorithm>

namespace swarmflow {

void EraseIf(auto& field, const auto& unwanted) {
  field.erase(std::remove_if(field.begin(), field.end(), unwanted), field.end());
}

void Erase(auto& field, const auto& value) {
  EraseIf(field, [&](const auto& each) { return each == value; });
}

}  // namespace swarmflow
