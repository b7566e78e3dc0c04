#include "activities/stage/islands/outer_wire.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace swarmflow::training {
namespace {

// How many values share a scale.
constexpr std::size_t kBlock = 64;

// The blocks' scales, and then each value's level.
struct Layout {
  Layout(OuterWire wire, std::size_t count)
      : bits(wire == OuterWire::kInt4 ? 4 : 8),
        most((1 << (bits - 1)) - 1),
        scale_bytes(sizeof(float) * ((count + kBlock - 1) / kBlock)),
        size(scale_bytes + (((count * bits) + 7) / 8)) {}

  [[nodiscard]] std::size_t ByteOf(std::size_t index) const { return scale_bytes + (index * bits / 8); }
  [[nodiscard]] std::size_t ShiftOf(std::size_t index) const { return index * bits % 8; }

  int bits;
  int most;  // The level of 0, and the most steps from there.
  std::size_t scale_bytes;
  std::size_t size;
};

}  // namespace

std::string EncodeOuterGradient(OuterWire wire, std::span<const float> values) {
  if (wire == OuterWire::kFloat32) return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
  const Layout layout(wire, values.size());
  std::string encoded(layout.size, '\0');
  for (std::size_t first = 0; first < values.size(); first += kBlock) {
    const std::span block = values.subspan(first, std::min(kBlock, values.size() - first));
    float largest = 0;
    for (const float value : block)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : INFINITY;
    const float scale = largest / static_cast<float>(layout.most);
    std::memcpy(&encoded[sizeof scale * (first / kBlock)], &scale, sizeof scale);
    for (std::size_t index = first; const float value : block) {
      // A block that is not finite comes out as NaN, and one that is too small for its scale as 0.
      const auto level =
          static_cast<unsigned>(layout.most + (std::isnormal(scale) ? std::lrint(value / scale) : 0));
      char& byte = encoded[layout.ByteOf(index)];
      byte = static_cast<char>(static_cast<unsigned char>(byte) | (level << layout.ShiftOf(index++)));
    }
  }
  return encoded;
}

void AddOuterGradient(OuterWire wire, std::string_view encoded, std::span<float> sums) {
  if (encoded.empty()) return;
  const Layout layout(wire, sums.size());
  if (encoded.size() != (wire == OuterWire::kFloat32 ? sums.size_bytes() : layout.size))
    throw std::invalid_argument("it has the wrong size");
  const auto float_at = [&](std::size_t index) {
    float value = 0;
    std::memcpy(&value, &encoded[sizeof value * index], sizeof value);
    return value;
  };
  const auto quantized_at = [&](std::size_t index) {
    const int level = (static_cast<unsigned char>(encoded[layout.ByteOf(index)]) >> layout.ShiftOf(index)) &
                      ((1 << layout.bits) - 1);
    return float_at(index / kBlock) * static_cast<float>(level - layout.most);
  };
  for (std::size_t index = 0; index < sums.size(); ++index)
    sums[index] += wire == OuterWire::kFloat32 ? float_at(index) : quantized_at(index);
}

}  // namespace swarmflow::training
