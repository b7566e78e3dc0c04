#pragma once

// Attention, for a block of queries at a time and only over the keys that they see. Going backward computes
// the weights again, so no matrix of all queries and keys is ever held.

#include "activities/backends/cpu/simd/product.h"

namespace swarmflow::cpu::SWARMFLOW_ISA {

// Like the lanes, it is part of the arithmetic.
inline constexpr std::int64_t kBlockQueries = 48;

// The rows of one head from `time` on.
inline float* At(const Heads& heads, std::int64_t sample, std::int64_t head, std::int64_t time = 0) {
  return heads.values + (sample * heads.batch_stride) + (head * heads.head_stride) +
         (time * heads.time_stride);
}

// The work of one head of keys in one sample.
class HeadOfKeys {
 public:
  HeadOfKeys(const Attention& attention, std::int64_t sample, std::int64_t head)
      : a_(attention),
        sample_(sample),
        head_(head),
        scale_(1 / __builtin_sqrtf(static_cast<float>(a_.key_size))),
        // The extra cache line keeps the rows of the weights in different sets of the cache.
        stride_(RoundUp(a_.keys, kWidestPanel) + 16),
        widest_(RoundUp(std::max(a_.key_size, a_.value_size), kWidestPanel)),
        free_(Scratch((3 * stride_ * widest_) + (2 * kBlockQueries * stride_) + (kBlockQueries * widest_))),
        weights_(Take(kBlockQueries * stride_)),
        keys_transposed_(PackTransposed(a_.key, a_.key_size)) {}

  void Forward() {
    const Panels values = PackRows(a_.value, a_.value_size);
    ForBlocks([&](const Block& block) {
      ComputeWeights(block);
      for (std::int64_t row = 0; row < block.rows && a_.dropout.keys != nullptr; ++row) {
        float* weights = weights_ + (row * stride_);
        for (std::int64_t j = 0; j < block.keys; j += kLanes)
          Store(weights + j, Load(weights + j) * Factors(block, row, j));
      }
      MultiplyByKeys(block, weights_, values, a_.out, a_.value_size);
    });
  }

  void Backward(const AttentionGradients& gradients) {
    const Panels keys = PackRows(a_.key, a_.key_size);
    const Panels values_transposed = PackTransposed(a_.value, a_.value_size);
    float* slopes = Take(kBlockQueries * stride_);
    for (std::int64_t key = 0; key < a_.keys; ++key) {
      std::memset(At(gradients.key, sample_, head_, key), 0, a_.key_size * sizeof(float));
      std::memset(At(gradients.value, sample_, head_, key), 0, a_.value_size * sizeof(float));
    }
    ForBlocks([&](const Block& block) {
      ComputeWeights(block);
      MultiplyOverChannels(block, a_.out, a_.value_size, values_transposed, slopes);
      for (std::int64_t row = 0; row < block.rows; ++row)
        SoftmaxBackward(block, row, slopes + (row * stride_));
      MultiplyByKeys(block, slopes, keys, gradients.query, a_.key_size);
      AddOverQueries(block, slopes, a_.query, gradients.key, a_.key_size);
      AddOverQueries(block, weights_, a_.out, gradients.value, a_.value_size);
    });
  }

 private:
  // Some queries of one head, and the keys that any of them sees. A row of weights begins at `first_key`.
  struct Block {
    std::int64_t head;
    std::int64_t first_query;
    std::int64_t rows;
    std::int64_t first_key;
    std::int64_t keys;
  };

  float* Take(std::int64_t floats) {
    free_ += floats;
    return free_ - floats;
  }

  Panels PackRows(const Heads& heads, std::int64_t size) {
    return Pack({At(heads, sample_, head_), heads.time_stride, 1}, a_.keys, size, Take(stride_ * widest_));
  }

  Panels PackTransposed(const Heads& heads, std::int64_t size) {
    return Pack({At(heads, sample_, head_), 1, heads.time_stride}, size, a_.keys, Take(stride_ * widest_));
  }

  [[nodiscard]] Range SeenBy(std::int64_t query) const {
    const std::int64_t end = a_.keys - a_.queries + query + 1;
    std::int64_t count = a_.window > 0 ? std::min(a_.window, end) : end;
    if (a_.positions != nullptr) count = std::min(count, a_.positions[(sample_ * a_.queries) + query] + 1);
    return {end - count, end};
  }

  void ForBlocks(const auto& work) {
    for (std::int64_t head = head_ * a_.group; head < (head_ + 1) * a_.group; ++head) {
      for (std::int64_t first = 0; first < a_.queries; first += kBlockQueries) {
        const std::int64_t rows = std::min(a_.queries - first, +kBlockQueries);
        std::int64_t first_key = a_.keys;
        for (std::int64_t row = 0; row < rows; ++row)
          first_key = std::min(first_key, SeenBy(first + row).first);
        first_key -= first_key % kWidestPanel;
        work(Block{head, first, rows, first_key, SeenBy(first + rows - 1).end - first_key});
      }
    }
  }

  [[nodiscard]] Floats Factors(const Block& block, std::int64_t row, std::int64_t key) const {
    return DropoutFactors(
        a_.dropout, sample_,
        (((block.head * a_.queries) + block.first_query + row) * a_.keys) + block.first_key + key);
  }

  // [queries, size] times [size, keys].
  void MultiplyOverChannels(const Block& block, const Heads& left, std::int64_t size, Panels right,
                            float* out) const {
    MultiplyPacked({.rows = block.rows,
                    .columns = RoundUp(block.keys, std::max(kWidth, kLanes)),
                    .depth = size,
                    .left = {At(left, sample_, block.head, block.first_query), left.time_stride, 1},
                    .out = out,
                    .out_stride = stride_},
                   right.From(0, block.first_key));
  }

  // [queries, keys] times [keys, size].
  void MultiplyByKeys(const Block& block, const float* left, Panels right, const Heads& out,
                      std::int64_t size) const {
    MultiplyPacked({.rows = block.rows,
                    .columns = size,
                    .depth = block.keys,
                    .left = {left, stride_, 1},
                    .out = At(out, sample_, block.head, block.first_query),
                    .out_stride = out.time_stride},
                   right.From(block.first_key, 0));
  }

  // Carries the chains in `sums` on, with [keys, queries] times [queries, size].
  void AddOverQueries(const Block& block, const float* left, const Heads& right, const Heads& sums,
                      std::int64_t size) const {
    float* out = At(sums, sample_, head_, block.first_key);
    MultiplyPacked({.rows = block.keys,
                    .columns = size,
                    .depth = block.rows,
                    .left = {left, 1, stride_},
                    .out = out,
                    .out_stride = sums.time_stride,
                    .start = out,
                    .start_stride = sums.time_stride},
                   Pack({At(right, sample_, block.head, block.first_query), right.time_stride, 1}, block.rows,
                        size, free_));
  }

  void ComputeWeights(const Block& block) const {
    MultiplyOverChannels(block, a_.query, a_.key_size, keys_transposed_, weights_);
    for (std::int64_t row = 0; row < block.rows; ++row) {
      float* scores = weights_ + (row * stride_);
      const Range seen = SeenBy(block.first_query + row);
      const auto first = static_cast<std::int32_t>(seen.first - block.first_key);
      const auto end = static_cast<std::int32_t>(seen.end - block.first_key);
      Floats largest = Splat(-__builtin_inff());
      for (std::int32_t j = 0; j < block.keys; j += kLanes) {
        const Ints keys = kLaneNumbers + j;
        const Floats scaled =
            ((keys >= first) & (keys < end)) != 0 ? Load(scores + j) * scale_ : Splat(-__builtin_inff());
        Store(scores + j, scaled);
        largest = Larger(largest, scaled);
      }
      const float shift = Largest(largest);
      Floats sum{};
      std::int64_t j = 0;
      for (; j < end; j += kLanes) {
        const Floats exponential = Exp(Load(scores + j) - shift);
        Store(scores + j, exponential);
        sum += exponential;
      }
      for (; j < block.keys; j += kLanes) Store(scores + j, Floats{});
      const float share = 1 / Sum(sum);
      for (j = 0; j < end; j += kLanes) Store(scores + j, Load(scores + j) * share);
    }
  }

  // Turns the gradient of a row's weights into that of its scores, and applies dropout to the weights.
  void SoftmaxBackward(const Block& block, std::int64_t row, float* slopes) const {
    float* weights = weights_ + (row * stride_);
    const bool drops = a_.dropout.keys != nullptr;
    Floats sum{};
    for (std::int64_t j = 0; j < block.keys; j += kLanes) {
      if (drops) Store(slopes + j, Load(slopes + j) * Factors(block, row, j));
      sum = MultiplyAdd(Load(weights + j), Load(slopes + j), sum);
    }
    const float mean = Sum(sum);
    for (std::int64_t j = 0; j < block.keys; j += kLanes) {
      Store(slopes + j, Load(weights + j) * (Load(slopes + j) - mean) * scale_);
      if (drops) Store(weights + j, Load(weights + j) * Factors(block, row, j));
    }
  }

  const Attention a_;
  const std::int64_t sample_;
  const std::int64_t head_;
  const float scale_;
  const std::int64_t stride_;
  const std::int64_t widest_;
  float* free_;
  float* const weights_;
  const Panels keys_transposed_;
};

}  // namespace swarmflow::cpu::SWARMFLOW_ISA
