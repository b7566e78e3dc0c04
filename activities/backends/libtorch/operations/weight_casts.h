#pragma once

#include <map>
#include <mutex>

#include "activities/backends/libtorch/operations/operations.h"

namespace swarmflow::training {

// A stage's weights, each rounded to the precision once in a step and then shared by all its passes.
class WeightCasts {
 public:
  // Call it before any pass. Other tensors are rounded each time.
  void Remember(const at::Tensor& weight) { casts_[weight.unsafeGetTensorImpl()].weight = weight; }
  // Call it before the weights change, while no pass runs.
  void Clear();

  // As RoundTo, gradient included, but a weight in bfloat16 stays as it is. `casts` may be null. Safe on any
  // thread.
  static at::Tensor Rounded(WeightCasts* casts, Precision precision, const at::Tensor& weight);

 private:
  struct Cast {
    at::Tensor weight;
    std::mutex mutex;
    at::Tensor values;
  };

  std::map<const void*, Cast> casts_;
};

}  // namespace swarmflow::training
