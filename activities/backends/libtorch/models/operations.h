#pragma once

// The operations that the built-in models are made of, and that need nothing but their arguments. Those that
// depend on the run or on the batch are LayerPass's, and the products under both are in kernels.h. A weight
// may be frozen, and then in bfloat16. All else is float32.

#include <ATen/core/Tensor.h>

#include "swarmflow/training/config.h"

namespace swarmflow::training {

at::Tensor Lookup(const at::Tensor& table, const at::Tensor& indices);

// The bias may be undefined.
at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

at::Tensor GatedSilu(const at::Tensor& gate, const at::Tensor& x);

// The angles by which rotary positions turn each pair of a head's channels.
struct Rotation {
  // `positions` is [batch, time], or [1, time] for all rows.
  Rotation(const RopeConfig& rope, std::int64_t head_size, const at::Tensor& positions);

  // x is [batch, heads, time, size], and channel i is paired with channel i + size / 2.
  [[nodiscard]] at::Tensor Apply(const at::Tensor& x) const;

  at::Tensor cos;
  at::Tensor sin;
};

// Causal attention over [batch, heads, time, size]. `allowed`, if defined, says which keys each query sees,
// in place of the rule that it sees those up to its own.
at::Tensor Attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const at::Tensor& allowed = {});

// The cross-entropy of logits [count, vocab]: the sum of each target's times its weight, or the mean without
// weights.
at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights = {});

// Rounds an operand or a result of a matrix product to the precision. All else stays in float32.
at::Tensor RoundTo(Precision precision, const at::Tensor& x);

// x times the transposed weight, plus the bias if that is defined, with the operands and the result rounded.
at::Tensor Linear(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias = {});

// How many targets' logits ProjectedCrossEntropy holds at a time.
inline constexpr std::int64_t kLogitRows = 128;

// The weighted cross-entropy of x [count, width] times the transposed weight. It works the gradients out
// along with the loss, so that the logits need not be kept.
at::Tensor ProjectedCrossEntropy(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& targets, const at::Tensor& weights);

}  // namespace swarmflow::training
