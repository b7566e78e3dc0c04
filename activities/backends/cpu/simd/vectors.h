#pragma once

// This folder is compiled once for each instruction set, into the namespace SWARMFLOW_ISA. Of the standard
// library it may use only what is always inlined, because the linker would keep one copy of anything else for
// all the sets.

#include <immintrin.h>
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "activities/backends/cpu/routines.h"

namespace swarmflow::cpu::SWARMFLOW_ISA {

// A sum over a row has this many partial sums on every processor, and value i goes to sum i modulo that.
inline constexpr std::int64_t kLanes = 8;
using Floats = float __attribute__((vector_size(32)));
using Ints = std::int32_t __attribute__((vector_size(32)));
using Words = std::uint32_t __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(64)));

inline constexpr Ints kLaneNumbers = {0, 1, 2, 3, 4, 5, 6, 7};

template <class Vector = Floats>
[[gnu::always_inline]] inline Vector Splat(float value) {
  return value - Vector{};
}

// The lanes from `count` on are zero.
template <class Vector = Floats>
[[gnu::always_inline]] inline Vector Load(const float* from,
                                          std::int64_t count = sizeof(Vector) / sizeof(float)) {
  Vector values{};
  std::memcpy(&values, from, count * sizeof(float));
  return values;
}

template <class Vector>
[[gnu::always_inline]] inline void Store(float* to, Vector values,
                                         std::int64_t count = sizeof(Vector) / sizeof(float)) {
  std::memcpy(to, &values, count * sizeof(float));
}

// Picks from the lanes of `first` and then those of `second`.
template <int... Lanes>
[[gnu::always_inline]] inline Floats Shuffle(Floats first, Floats second) {
#ifdef __clang__
  return __builtin_shufflevector(first, second, Lanes...);
#else
  return __builtin_shuffle(first, second, Ints{Lanes...});
#endif
}

// Calls `step` with the index and the count of each vector's worth.
[[gnu::always_inline]] inline void ForVectors(Range range, const auto& step) {
  std::int64_t index = range.first;
  for (; index + kLanes <= range.end; index += kLanes) [[clang::always_inline]]
    step(index, kLanes);
  if (index < range.end) step(index, range.end - index);
}

// Puts `other` in the lanes from `count` on.
[[gnu::always_inline]] inline Floats First(std::int64_t count, Floats values, float other = 0) {
  return kLaneNumbers < static_cast<std::int32_t>(count) ? values : Splat(other);
}

#ifdef __FMA__
inline constexpr bool kFuses = true;

[[gnu::always_inline]] inline Floats MultiplyAdd(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}
#else
inline constexpr bool kFuses = false;

template <class Vector>
[[gnu::always_inline]] inline Vector MultiplyAdd(Vector a, Vector b, Vector c) {
  return (a * b) + c;
}
#endif

template <class Vector>
[[gnu::always_inline]] inline auto Sum(Vector lanes) {
  return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

// These two pass over a NaN, which then shows in the sum that follows.
[[gnu::always_inline]] inline Floats Larger(Floats largest, Floats values) {
  return values > largest ? values : largest;
}

[[gnu::always_inline]] inline float Largest(Floats lanes) {
  lanes = Larger(lanes, Shuffle<4, 5, 6, 7, 0, 1, 2, 3>(lanes, lanes));
  lanes = Larger(lanes, Shuffle<2, 3, 0, 1, 6, 7, 4, 5>(lanes, lanes));
  return lanes[1] > lanes[0] ? lanes[1] : lanes[0];
}

// Within two units in the last place, as 2^n times a series for the rest. It is 0 below -87, and exp(87)
// above 87. NaN stays NaN.
[[gnu::always_inline]] inline Floats Exp(Floats x) {
  constexpr float kLimit = 87;
  constexpr float kRounder = 0x1.8p23F;      // Adding it leaves a whole number in the lowest bits.
  constexpr float kShortLn2 = 355.0F / 512;  // Its product with a whole number is exact.
  const Floats power = x > kLimit ? Splat(kLimit) : x;
  const Floats shifted = MultiplyAdd(power, Splat(std::numbers::log2e_v<float>), Splat(kRounder));
  const Floats whole = shifted - kRounder;
  Floats rest = MultiplyAdd(whole, Splat(-kShortLn2), power);
  rest = MultiplyAdd(whole, Splat(static_cast<float>(kShortLn2 - std::numbers::ln2)), rest);
  Floats series = Splat(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = MultiplyAdd(series, rest, Splat(term));
  const auto scale = __builtin_bit_cast(Floats, (__builtin_bit_cast(Words, shifted) + 127) << 23);
  return x < -kLimit ? Floats{} : series * scale;
}

// What dropout multiplies the sample's values from `index` on by.
[[gnu::always_inline]] inline Floats DropoutFactors(const Dropout& dropout, std::int64_t sample,
                                                    std::int64_t index) {
  Words bits = ((__builtin_bit_cast(Words, kLaneNumbers) + static_cast<std::uint32_t>(index)) * 0x9e3779b9U) ^
               dropout.keys[sample];
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return __builtin_bit_cast(Ints, bits) >= dropout.least_kept ? Splat(dropout.scale) : Floats{};
}

}  // namespace swarmflow::cpu::SWARMFLOW_ISA
