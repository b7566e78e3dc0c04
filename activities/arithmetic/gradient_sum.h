#pragma once

#include <vector>

#include "activities/arithmetic/layer.h"

namespace swarmflow::training {

// Adds one layer's gradients over a step's microbatches, in the tree that LaneCount describes.
class GradientSum {
 public:
  explicit GradientSum(const BatchConfig& batch)
      : microbatches_(batch.microbatches), lanes_(LaneCount(batch)) {}

  // Takes the next microbatch's gradients, and may overwrite them.
  void Add(Tensors gradients);

  [[nodiscard]] bool Complete() const { return added_ == microbatches_; }
  // Only once it is complete.
  [[nodiscard]] const Tensors& Total() const { return partial_.front().sum; }

  void Clear();

 private:
  struct Partial {
    Tensors sum;
    std::int64_t lanes = 1;
  };

  [[nodiscard]] std::int64_t LaneOf(std::int64_t microbatch) const {
    return microbatch * lanes_ / microbatches_;
  }

  std::int64_t microbatches_;
  std::int64_t lanes_;
  std::int64_t added_ = 0;
  std::vector<Partial> partial_;  // Subtrees of falling size, like the digits of a binary counter.
};

}  // namespace swarmflow::training
