#pragma once

// The routines that work on each value alone, and the sum of squares.

#include "activities/backends/cpu/simd/vectors.h"

namespace swarmflow::cpu::SWARMFLOW_ISA {

// The tanh form of GELU is x times the sigmoid of x (a + b x^2).
inline constexpr float kGeluA = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
inline constexpr float kGeluB = 0.044715F * kGeluA;

[[gnu::always_inline]] inline Floats Sigmoid(Floats x) { return 1 / (1 + Exp(-x)); }
[[gnu::always_inline]] inline Floats GeluGate(Floats x) {
  return Sigmoid(x * MultiplyAdd(x * x, Splat(kGeluB), Splat(kGeluA)));
}

inline void GeluValues(const float* x, float* y, Range range) {
  ForVectors(range, [&](std::int64_t i, std::int64_t count) {
    const Floats value = Load(x + i, count);
    Store(y + i, value * GeluGate(value), count);
  });
}

inline void GeluGradients(const float* x, const float* dy, float* dx, Range range) {
  ForVectors(range, [&](std::int64_t i, std::int64_t count) {
    const Floats value = Load(x + i, count);
    const Floats gate = GeluGate(value);
    const Floats slope = MultiplyAdd(value * value, Splat(3 * kGeluB), Splat(kGeluA));
    Store(dx + i, Load(dy + i, count) * MultiplyAdd(value * gate * (1 - gate), slope, gate), count);
  });
}

inline void GatedSiluValues(const float* gate, const float* x, float* y, Range range) {
  ForVectors(range, [&](std::int64_t i, std::int64_t count) {
    const Floats value = Load(gate + i, count);
    Store(y + i, value * Sigmoid(value) * Load(x + i, count), count);
  });
}

inline void GatedSiluGradients(const float* gate, const float* x, const float* dy, float* dgate, float* dx,
                               Range range) {
  ForVectors(range, [&](std::int64_t i, std::int64_t count) {
    const Floats value = Load(gate + i, count);
    const Floats sigmoid = Sigmoid(value);
    const Floats slope = Load(dy + i, count) * sigmoid;
    Store(dgate + i, slope * Load(x + i, count) * MultiplyAdd(value, 1 - sigmoid, Splat(1)), count);
    Store(dx + i, slope * value, count);
  });
}

inline void DropValues(const Dropout& dropout, std::int64_t sample, const float* x, float* y, Range range) {
  ForVectors(range, [&](std::int64_t i, std::int64_t count) {
    Store(y + i, Load(x + i, count) * DropoutFactors(dropout, sample, i), count);
  });
}

inline void AddValues(const float* __restrict terms, float* __restrict sums, Range range) {
  for (std::int64_t i = range.first; i < range.end; ++i) sums[i] += terms[i];
}

inline double SumSquares(const float* values, Range range) {
  Doubles sum{};
  ForVectors(range, [&](std::int64_t i, std::int64_t count) {
    const Doubles wide = __builtin_convertvector(Load(values + i, count), Doubles);
    sum += wide * wide;
  });
  return Sum(sum);
}

inline void UpdateValues(const AdamStep& given, const float* __restrict gradient, float* __restrict weights,
                         float* __restrict first, float* __restrict second, Range range) {
  const AdamStep step = given;
  for (std::int64_t i = range.first; i < range.end; ++i) {
    // Adding zero drops the sign of a zero, which can depend on whether a term of zeros was added or passed
    // over.
    const float slope = (gradient[i] * step.factor) + 0.0F;
    first[i] = (first[i] * step.first_kept) + (slope * step.first_added);
    second[i] = (second[i] * step.second_kept) + (slope * slope * step.second_added);
    const float deviation = (__builtin_sqrtf(second[i]) * step.deviation_scale) + step.epsilon;
    weights[i] = (weights[i] * step.decay) - (step.rate * first[i] / deviation);
  }
}

}  // namespace swarmflow::cpu::SWARMFLOW_ISA
