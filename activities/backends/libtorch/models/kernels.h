#pragma once

// The two operations that most of a CPU's time goes into. Each is LibTorch's own, within rounding, and has a
// faster way where that one is slow. Which way is taken depends only on the processor, the sizes and the
// run's thread count.

#include <ATen/core/Tensor.h>

namespace swarmflow::training {

// LibTorch multiplies with MKL, which uses AVX-512 only on Intel's processors. Its oneDNN uses it on AMD's
// too. Only tests change this.
bool& PrefersOneDnn();

// As at::linear. The bias may be undefined. For float32 on a CPU, ParameterGradients can put off the weight's
// gradient.
at::Tensor FastLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
// That gradient, from the input [rows, in] and the output's gradient [rows, out].
at::Tensor LinearWeightGradient(const at::Tensor& x, const at::Tensor& dy);

// The same for a weight and a bias that get no gradient. It keeps the weight as it is, which may be in
// bfloat16, and does not keep x.
at::Tensor FrozenLinear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias);
// The product alone, outside autograd.
at::Tensor LinearProduct(const at::Tensor& x, const at::Tensor& weight,
                         const std::optional<at::Tensor>& bias = {});

// As at::gelu with "tanh".
at::Tensor FastGelu(const at::Tensor& x);

}  // namespace swarmflow::training
