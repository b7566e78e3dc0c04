#pragma once

// What goes into and comes out of the arithmetic, in types that need no LibTorch.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace swarmflow::training {

// A tensor, in row-major order, whose bytes belong to somebody else.
struct TensorView {
  std::string name;
  std::vector<std::int64_t> sizes;
  std::string_view bytes;
  bool bfloat16 = false;  // Or else float32.
};

// The tensors that a pass hands to the next stage, each in its wire format.
using Packed = std::vector<std::string>;

// `rows` rows of equal length. Each token but a row's last is an input, and the next its target. A stage in
// the middle of the model gets only `rows`, if the rows are whole windows of the context.
struct TokenBatch {
  std::int64_t rows = 0;
  std::vector<std::int64_t> tokens;
  // For each target, what its loss is multiplied by. The batch's loss is the sum. Empty means the mean of
  // all.
  std::vector<float> weights;
  // For each input, its place in its example. Attention does not reach back past a 0. Empty means one example
  // a row.
  std::vector<std::int64_t> positions;

  // How many inputs a row has.
  [[nodiscard]] std::int64_t Time(std::int64_t context) const {
    return tokens.empty() ? context : (std::ssize(tokens) / rows) - 1;
  }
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

  // Where a random permutation of [0, count) takes `index`. It is a Feistel network, repeated until that is
  // in range.
  [[nodiscard]] std::uint64_t Permute(std::uint64_t index, std::uint64_t count) const {
    const int half = std::max<int>((std::bit_width(count - 1) + 1) / 2, 2);
    const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
    for (;;) {
      for (std::uint64_t round = 0; round < 8; ++round)
        index = ((index & mask) << half) | (((index >> half) ^ Branch(round).At(index & mask)) & mask);
      if (index < count) return index;
    }
  }

 private:
  std::uint64_t state_;
};

}  // namespace swarmflow::training
