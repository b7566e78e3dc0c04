#pragma once

// The operations that the built-in models are made of. On a CPU they and their gradients are those of
// backends/cpu, and on a GPU LibTorch's. Beyond these, a built-in model may only copy, convert, add,
// subtract, multiply and divide, and may not broadcast what needs a gradient: the bits of anything else
// depend on the processor. A weight may be frozen, and then in bfloat16.

#include <ATen/core/Tensor.h>

#include "swarmflow/training/config.h"

namespace swarmflow::training {

// Rounds an operand or a result of a matrix product to the precision. On a CPU the result is still float32.
at::Tensor RoundTo(Precision precision, const at::Tensor& x);

// RoundTo on a GPU, where products that share their input then keep one copy of it. On a CPU it does nothing.
at::Tensor Compact(Precision precision, const at::Tensor& x);

// x times the transposed weight, plus the bias if that is defined. The first rounds nothing. The second takes
// a weight that has been rounded, and rounds the other operands and the result.
at::Tensor Linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});
at::Tensor Linear(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                  const at::Tensor& bias = {});

at::Tensor Lookup(const at::Tensor& table, const at::Tensor& indices);

// The bias may be undefined.
at::Tensor LayerNorm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
at::Tensor RmsNorm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

// The tanh form.
at::Tensor Gelu(const at::Tensor& x);
at::Tensor GatedSilu(const at::Tensor& gate, const at::Tensor& x);

// Which values dropout keeps. Without keys, it keeps all. A GPU's masks are its generator's, seeded by the
// keys.
struct DropoutMask {
  std::vector<std::uint32_t> keys;  // One for each index of the first dimension.
  double rate = 0;
};

at::Tensor Dropout(const at::Tensor& x, const DropoutMask& mask);

// [positions, size]: for each position, the cosines and then the sines by which rotary positions turn a
// head's pairs of channels.
at::Tensor RotaryAngles(const RopeConfig& rope, std::int64_t positions, std::int64_t size);
// x is [batch, time, heads, size], `angles` is [batch, time, size], and channel i is paired with channel i +
// size / 2.
at::Tensor Rotate(const at::Tensor& x, const at::Tensor& angles);

struct AttentionOptions {
  std::int64_t window = 0;  // Above 0, the most keys that a query sees.
  at::Tensor positions;     // If defined, [batch, queries]: a query sees no key before its example.
  DropoutMask dropout;      // For the weights.
  // The same examples for FlashAttention: where each begins among all the queries, and then their count, in
  // int32.
  at::Tensor boundaries;
};

// Causal attention over [batch, heads, time, size]. The queries are the last of the keys' places. Keys and
// values may have fewer heads, each for a group of the queries' heads.
at::Tensor Attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options = {});

// The sum of each target's cross-entropy times its weight, for logits [count, vocab].
at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights);

// How many targets' logits ProjectedCrossEntropy holds at a time, unless all of them take less room than the
// weight's gradient.
inline constexpr std::int64_t kLogitRows = 256;
inline constexpr std::int64_t kGpuLogitRows = 2048;

// The same for x [count, width] times the transposed weight. It works the gradients out along with the loss,
// so that the logits need not be kept. `rounded` is the weight in that precision.
at::Tensor ProjectedCrossEntropy(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& rounded, const at::Tensor& targets,
                                 const at::Tensor& weights);

// These are outside autograd, and do not wait for the device. The first two give float64.
at::Tensor SumOfSquares(const at::Tensor& x);
// For one tensor or more, as a vector.
at::Tensor SumsOfSquares(const std::vector<at::Tensor>& tensors);
void AddInto(const std::vector<at::Tensor>& sums, const std::vector<at::Tensor>& terms);

}  // namespace swarmflow::training
