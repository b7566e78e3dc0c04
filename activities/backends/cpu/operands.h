#pragma once

// What the functions of kernels.h take. The memory is the caller's.

#include <cstdint>

namespace swarmflow::cpu {

// One of the two strides is 1.
struct Matrix {
  const void* values = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  bool bfloat16 = false;  // Only the right factor of a product may be.
};

// Each output is one chain of fused multiply-adds along the depth, in order.
struct Product {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Matrix left;
  Matrix right;
  float* out = nullptr;
  std::int64_t out_stride = 0;
  // What the chains start from, or null for zeros. It may be `out`, and a stride of 0 makes it a bias.
  const float* start = nullptr;
  std::int64_t start_stride = 0;
  // Adds each finished chain to what `out` holds, with the bits that a separate addition would give.
  bool adds = false;
};

// docs/internals/backends.md says how the masks follow from the keys.
struct Dropout {
  const std::uint32_t* keys = nullptr;  // One for each sample, or null to drop nothing.
  std::int32_t least_kept = 0;
  float scale = 1;
};

// [batch, heads, time, size], with neighbouring channels.
struct Heads {
  float* values = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t time_stride = 0;
};

// Causal attention. The queries are the last of the keys' places, and each head of keys serves `group` heads
// of queries.
struct Attention {
  std::int64_t batch = 0;
  std::int64_t key_heads = 0;
  std::int64_t group = 1;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  Heads query;
  Heads key;
  Heads value;
  Heads out;  // Going backward, its gradient.
  // A query sees at most `window` keys unless that is 0, and none before its example if `positions` [batch,
  // queries] is set.
  std::int64_t window = 0;
  const std::int64_t* positions = nullptr;
  Dropout dropout;
};

struct AttentionGradients {
  Heads query;
  Heads key;
  Heads value;
};

// LayerNorm if `centered`, and otherwise RMSNorm.
struct Norm {
  std::int64_t rows = 0;
  std::int64_t width = 0;
  const float* x = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;  // May be null.
  bool centered = true;
  float epsilon = 0;
  // Each row's mean, and the reciprocal of its deviation. Going forward writes them, and going backward reads
  // them.
  float* statistics = nullptr;
};

struct NormGradients {
  const float* y = nullptr;
  float* x = nullptr;
  float* weight = nullptr;  // May be null. The bias's gradient is SumColumns of y's.
};

// Rotary positions for [tokens, heads, size], in which channel i is paired with channel i + size / 2.
struct Rotation {
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  std::int64_t size = 0;
  const float* x = nullptr;
  const float* angles = nullptr;  // [tokens, size]: the cosines, and then the sines.
  bool backward = false;
  float* y = nullptr;
};

struct AdamStep {
  float factor;
  float first_kept;
  float first_added;
  float second_kept;
  float second_added;
  float deviation_scale;
  float epsilon;
  float decay;
  float rate;
};

}  // namespace swarmflow::cpu
