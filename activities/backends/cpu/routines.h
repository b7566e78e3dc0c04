#pragma once

// The inner loops under kernels.h. Each runs on one thread, and simd/ is compiled once for each instruction
// set.

#include <cstdint>
#include <vector>

#include "activities/backends/cpu/operands.h"

namespace swarmflow::cpu {

// The most of a product that one call takes, and how much of its depth is packed at a time. The packed part
// of the right factor stays in the second-level cache. None of these changes a result.
inline constexpr std::int64_t kBlockRows = 1536;
inline constexpr std::int64_t kBlockColumns = 192;
inline constexpr std::int64_t kBlockDepth = 256;
// Multiples of the rows and of the columns of every instruction set's tile.
inline constexpr std::int64_t kStripRows = 48;
inline constexpr std::int64_t kWidestPanel = 32;

struct Range {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

// Memory for this thread's current routine, aligned to 64 bytes. The next call may move it.
float* Scratch(std::int64_t floats);

struct Routines {
  const char* name;
  bool fuses;  // Whether a multiply-add is rounded once.

  void (*multiply)(const Product& block);
  // For one head of keys in one sample.
  void (*attend)(const Attention& attention, std::int64_t sample, std::int64_t head);
  void (*attend_backward)(const Attention& attention, const AttentionGradients& gradients,
                          std::int64_t sample, std::int64_t head);

  void (*normalize)(const Norm& norm, float* y, Range rows);
  void (*normalize_backward)(const Norm& norm, const NormGradients& gradients, Range rows);
  void (*norm_weight_gradient)(const Norm& norm, const NormGradients& gradients, Range columns);
  void (*rotate)(const Rotation& rotation, Range tokens);
  // Replaces the logits by their softmax times `weight`, and gives the sum of their exponentials after
  // `largest` was subtracted.
  double (*softmax)(float* logits, std::int64_t count, float weight, float& largest);

  void (*gelu)(const float* x, float* y, Range range);
  void (*gelu_backward)(const float* x, const float* dy, float* dx, Range range);
  void (*gated_silu)(const float* gate, const float* x, float* y, Range range);
  void (*gated_silu_backward)(const float* gate, const float* x, const float* dy, float* dgate, float* dx,
                              Range range);
  void (*drop)(const Dropout& dropout, std::int64_t sample, const float* x, float* y, Range range);
  void (*add)(const float* terms, float* sums, Range range);
  double (*sum_of_squares)(const float* values, Range range);
  void (*update_by_adam)(const AdamStep& step, const float* gradient, float* weights, float* first,
                         float* second, Range range);
};

extern const Routines kAvx512Routines;
extern const Routines kAvx2Routines;
extern const Routines kSse2Routines;

// Those that this processor can run, the fastest first.
std::vector<const Routines*> SupportedRoutines();
// The kernels use the fastest. Only tests change that.
const Routines*& ChosenRoutines();

}  // namespace swarmflow::cpu
