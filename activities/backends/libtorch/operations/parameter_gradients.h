#pragma once

#include <ATen/core/Tensor.h>
#include <vector>

namespace swarmflow::training {

// The gradients of a layer's parameters in one microbatch. Those of its matrices are half the work of going
// backward, and the layer below needs none of them. So on a CPU they are kept as their two factors, until
// they can go straight into the step's sum.
class ParameterGradients {
 public:
  // A matrix's gradient, from `dy` [rows, outputs] and the map's input: [rows, inputs], or for a table the
  // rows' int64 indices.
  struct Factors {
    at::Tensor input;
    at::Tensor dy;
  };

  ParameterGradients() = default;
  explicit ParameterGradients(const std::vector<at::Tensor>& parameters);

  // Goes backward from `output`, and returns the gradients of `others`. It may be called again for a part of
  // the layer that uses other parameters.
  std::vector<at::Tensor> Differentiate(const at::Tensor& output, const at::Tensor& output_gradient,
                                        const std::vector<at::Tensor>& others);

  // Moves the last parameter's gradient out.
  ParameterGradients TakeLast();

  // In the parameters' order. Each is contiguous and shares no memory, so it can be added to in place.
  [[nodiscard]] std::vector<at::Tensor> Complete() &&;
  // Gives the sums the values that adding the result of Complete would.
  void AddTo(const std::vector<at::Tensor>& sums) &&;

  // For a backward function, which returns the result. That is undefined if `weight` belongs to the layer
  // that this thread is differentiating, which then takes the factors over. Otherwise it is the gradient.
  static at::Tensor Defer(const at::Tensor& weight, const Factors& factors);

 private:
  // The gradient is the sum of these, in order.
  struct Terms {
    at::Tensor parameter;
    at::Tensor computed;
    std::vector<Factors> deferred;
  };

  static at::Tensor Evaluate(Terms terms);

  std::vector<Terms> parameters_;
};

}  // namespace swarmflow::training
