#pragma once

// The arithmetic of every CPU. Each result is one fixed sequence of IEEE 754 operations, with subnormal
// numbers flushed to zero, so it has the same bits at any vector width and on any number of threads.
// docs/internals/arithmetic.md has the rules.
//
// All values are float32 and row-major. Each function is safe on any thread, and uses the cores that are
// spare.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "activities/backends/cpu/operands.h"
#include "swarmflow/training/config.h"

namespace swarmflow::cpu {

// The label that all processors with AVX2 and FMA share. Those without them share another.
std::string KindOfArithmetic();

void Multiply(const Product& product);
void Attend(const Attention& attention);
void AttendBackward(const Attention& attention, const AttentionGradients& gradients);

void Normalize(const Norm& norm, float* y);
void NormalizeBackward(const Norm& norm, const NormGradients& gradients);
void Rotate(const Rotation& rotation);
// Sets sums[j] to the sum of column j, added from the first row down.
void SumColumns(const float* values, std::int64_t rows, std::int64_t columns, float* sums);

// The sum of each row's cross-entropy times its weight. It replaces the logits by that sum's gradient.
double CrossEntropy(std::span<float> logits, std::span<const std::int64_t> targets, const float* weights);

// The tanh form of GELU.
void Gelu(std::span<const float> x, float* y);
void GeluBackward(std::span<const float> x, const float* dy, float* dx);
// SiLU of the gate, times x.
void GatedSilu(std::span<const float> gate, const float* x, float* y);
void GatedSiluBackward(std::span<const float> gate, const float* x, const float* dy, float* dgate, float* dx);
// x is `rows` samples of equal size. Its gradient goes through the same call.
void Drop(const Dropout& dropout, std::int64_t rows, std::span<const float> x, float* y);

void Add(std::span<const float> terms, float* sums);
// In float64, so that it is finite exactly if all the values are.
double SumOfSquares(std::span<const float> values);

// The scalars of AdamW's update number `step` + 1, on the gradient times `factor`. `decays` says whether
// weight decay applies.
AdamStep AdamStepOf(const training::OptimizerConfig& config, std::int64_t step, double learning_rate,
                    double factor, bool decays);
// It fuses no multiplication, so its bits are the same on processors without FMA too.
void UpdateByAdam(const AdamStep& step, std::span<const float> gradient, float* weights, float* first_moments,
                  float* second_moments);

}  // namespace swarmflow::cpu
