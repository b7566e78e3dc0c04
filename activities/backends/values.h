#pragma once

// What goes into and comes out of the arithmetic, in types that need no LibTorch.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace swarmflow::training {

// A float32 tensor, in row-major order, whose bytes belong to somebody else.
struct TensorView {
  std::string name;
  std::vector<std::int64_t> sizes;
  std::string_view bytes;
};

// The tensors that a pass hands to the next stage, each in its wire format.
using Packed = std::vector<std::string>;

// `rows` batch of equal length. Each token but a window's last is an input, and the next its target.
struct TokenBatch {
  std::int64_t rows = 0;
  std::vector<std::int64_t> tokens;
};

// Which samples a step takes: `number` counts the times that an operator has had them replaced.
struct Draw {
  std::int64_t step = 0;
  std::uint32_t number = 0;
};

// The names of a parameter's Adam moments are these, followed by its own.
inline constexpr std::string_view kFirstMoment = "adam.m/";
inline constexpr std::string_view kSecondMoment = "adam.v/";

// The run's random numbers. Each is a function of what it is for and of nothing else, so neither
// placement nor recovery can change it. The mixing is SplitMix64's.
class KeyedRandom {
 public:
  KeyedRandom(std::int64_t seed, std::string_view purpose) : state_(static_cast<std::uint64_t>(seed)) {
    for (const char letter : purpose) state_ = At(static_cast<unsigned char>(letter));
  }

  [[nodiscard]] KeyedRandom Branch(std::uint64_t index) const {
    return {static_cast<std::int64_t>(At(index)), ""};
  }

  [[nodiscard]] std::uint64_t At(std::uint64_t index) const {
    std::uint64_t bits = state_ + ((index + 1) * 0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // In [0, 1).
  [[nodiscard]] double UniformAt(std::uint64_t index) const {
    return static_cast<double>(At(index) >> 11) * 0x1p-53;
  }

 private:
  std::uint64_t state_;
};

}  // namespace swarmflow::training
