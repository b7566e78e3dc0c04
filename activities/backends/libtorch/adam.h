#pragma once

#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {

// AdamW for one layer. Weight decay applies to matrices, and not to biases or norms.
class Adam {
 public:
  Adam(const OptimizerConfig& config, Tensors parameters);

  // Makes update number `step` + 1, from `gradients` times `factor`.
  void Update(std::int64_t step, double learning_rate, const Tensors& gradients, double factor);

  [[nodiscard]] const Tensors& FirstMoments() const { return first_; }
  [[nodiscard]] const Tensors& SecondMoments() const { return second_; }

 private:
  OptimizerConfig config_;
  Tensors parameters_;
  Tensors first_;
  Tensors second_;
};

}  // namespace swarmflow::training
