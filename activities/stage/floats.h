#pragma once

#include <span>
#include <string>

namespace swarmflow::training {

// The float32 values of a tensor that is held as bytes.
inline std::span<float> FloatsIn(std::string& bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}
inline std::span<const float> FloatsIn(const std::string& bytes) {
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace swarmflow::training
