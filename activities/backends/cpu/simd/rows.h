#pragma once

// The routines that work on a row of values at a time.

#include "activities/backends/cpu/simd/vectors.h"

namespace swarmflow::cpu::SWARMFLOW_ISA {

// `terms` gives a vector's worth of them, with zeros after `count`.
[[gnu::always_inline]] inline float MeanOf(std::int64_t width, const auto& terms) {
  Floats sum{};
  ForVectors({0, width}, [&](std::int64_t i, std::int64_t count) { sum += terms(i, count); });
  return Sum(sum) / static_cast<float>(width);
}

inline void NormalizeRows(const Norm& given, float* y, Range rows) {
  const Norm norm = given;  // A copy, which the compiler knows that no store changes.
  for (std::int64_t row = rows.first; row < rows.end; ++row) {
    const float* x = norm.x + (row * norm.width);
    const float mean =
        norm.centered
            ? MeanOf(norm.width, [&](std::int64_t i, std::int64_t count) { return Load(x + i, count); })
            : 0;
    const float variance = MeanOf(norm.width, [&](std::int64_t i, std::int64_t count) {
      const Floats offset = First(count, Load(x + i, count) - mean);
      return offset * offset;
    });
    const float scale = 1 / __builtin_sqrtf(variance + norm.epsilon);
    norm.statistics[2 * row] = mean;
    norm.statistics[(2 * row) + 1] = scale;
    ForVectors({0, norm.width}, [&](std::int64_t i, std::int64_t count) {
      const Floats bias = norm.bias == nullptr ? Floats{} : Load(norm.bias + i, count);
      Store(y + (row * norm.width) + i,
            MultiplyAdd((Load(x + i, count) - mean) * scale, Load(norm.weight + i, count), bias), count);
    });
  }
}

// One row of a norm's input, as it was normalized.
struct NormalRow {
  NormalRow(const Norm& norm, std::int64_t row)
      : x(norm.x + (row * norm.width)),
        mean(norm.statistics[2 * row]),
        scale(norm.statistics[(2 * row) + 1]) {}

  [[nodiscard]] Floats At(std::int64_t i, std::int64_t count) const {
    return (Load(x + i, count) - mean) * scale;
  }

  const float* x;
  float mean;
  float scale;
};

inline void NormalizeRowsBackward(const Norm& norm, const NormGradients& gradients, Range rows) {
  const float* weight = norm.weight;
  for (std::int64_t row = rows.first; row < rows.end; ++row) {
    const NormalRow normal(norm, row);
    const float* dy = gradients.y + (row * norm.width);
    float* dx = gradients.x + (row * norm.width);
    const auto slope = [&](std::int64_t i, std::int64_t count) {
      return Load(dy + i, count) * Load(weight + i, count);
    };
    const float mean = norm.centered ? MeanOf(norm.width, slope) : 0;
    const float along = MeanOf(norm.width, [&](std::int64_t i, std::int64_t count) {
      return slope(i, count) * normal.At(i, count);
    });
    ForVectors({0, norm.width}, [&](std::int64_t i, std::int64_t count) {
      Store(dx + i, (slope(i, count) - mean - (normal.At(i, count) * along)) * normal.scale, count);
    });
  }
}

inline void NormWeightGradient(const Norm& norm, const NormGradients& gradients, Range columns) {
  float* sums = gradients.weight;
  std::memset(sums + columns.first, 0, (columns.end - columns.first) * sizeof(float));
  for (std::int64_t row = 0; row < norm.rows; ++row) {
    const NormalRow normal(norm, row);
    const float* dy = gradients.y + (row * norm.width);
    ForVectors(columns, [&](std::int64_t i, std::int64_t count) {
      Store(sums + i, MultiplyAdd(Load(dy + i, count), normal.At(i, count), Load(sums + i, count)), count);
    });
  }
}

inline void RotateTokens(const Rotation& rotation, Range tokens) {
  const std::int64_t half = rotation.size / 2;
  const float sign = rotation.backward ? -1 : 1;
  for (std::int64_t head = tokens.first * rotation.heads; head < tokens.end * rotation.heads; ++head) {
    const float* angles = rotation.angles + (head / rotation.heads * rotation.size);
    const float* x = rotation.x + (head * rotation.size);
    float* y = rotation.y + (head * rotation.size);
    ForVectors({0, half}, [&](std::int64_t i, std::int64_t count) {
      const Floats cosine = Load(angles + i, count);
      const Floats sine = Load(angles + half + i, count) * sign;
      const Floats first = Load(x + i, count);
      const Floats second = Load(x + half + i, count);
      Store(y + i, (first * cosine) - (second * sine), count);
      Store(y + half + i, (second * cosine) + (first * sine), count);
    });
  }
}

inline double Softmax(float* logits, std::int64_t vocab, float weight, float& largest) {
  constexpr std::int64_t kRun = 256;  // A longer sum in float32 would lose the unlikely tokens.
  Floats lanes = Splat(-__builtin_inff());
  ForVectors({0, vocab}, [&](std::int64_t i, std::int64_t count) {
    lanes = Larger(lanes, First(count, Load(logits + i, count), -__builtin_inff()));
  });
  const float shift = largest = Largest(lanes);
  double sum = 0;
  for (std::int64_t first = 0; first < vocab; first += kRun) {
    Floats run{};
    ForVectors({first, std::min(first + kRun, vocab)}, [&](std::int64_t i, std::int64_t count) {
      const Floats exponential = First(count, Exp(Load(logits + i, count) - shift));
      Store(logits + i, exponential, count);
      run += exponential;
    });
    sum += Sum(run);
  }
  const auto share = static_cast<float>(weight / sum);
  for (std::int64_t i = 0; i < vocab; ++i) logits[i] *= share;
  return sum;
}

}  // namespace swarmflow::cpu::SWARMFLOW_ISA
