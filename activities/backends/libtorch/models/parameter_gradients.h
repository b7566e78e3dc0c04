#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace swarmflow::training {

// The gradients of a layer's parameters in one microbatch. Those of its linear maps' weights are half the
// work of going backward, and the layer below needs none of them, so they are kept as products until they are
// asked for.
class ParameterGradients {
 public:
  ParameterGradients() = default;
  explicit ParameterGradients(std::vector<at::Tensor> parameters);

  // Goes backward from `output`, and returns the gradients of `others`. It may be called again for a part of
  // the layer that uses other parameters.
  std::vector<at::Tensor> Differentiate(const at::Tensor& output, const at::Tensor& output_gradient,
                                        const std::vector<at::Tensor>& others);

  // In the parameters' order. Each is contiguous and shares no memory, so it can be added to in place.
  [[nodiscard]] std::vector<at::Tensor> Complete() &&;

  // For a linear map's backward function. True if `weight` belongs to the layer that this thread is
  // differentiating, which then takes over LinearWeightGradient(x, dy).
  static bool Defer(const at::Tensor& weight, const at::Tensor& x, const at::Tensor& dy);

 private:
  struct Product {
    std::size_t parameter = 0;
    at::Tensor x;
    at::Tensor dy;
  };

  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> gradients_;  // Undefined until something is known of one.
  std::vector<Product> products_;
};

}  // namespace swarmflow::training
