#include "activities/backends/libtorch/models/parameter_gradients.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <set>

#include "activities/backends/libtorch/models/kernels.h"

namespace swarmflow::training {
namespace {

// Autograd goes through a CPU's tensors on the thread that called it.
ParameterGradients*& Differentiating() {
  thread_local ParameterGradients* current = nullptr;
  return current;
}

}  // namespace

ParameterGradients::ParameterGradients(std::vector<at::Tensor> parameters)
    : parameters_(std::move(parameters)), gradients_(parameters_.size()) {}

std::vector<at::Tensor> ParameterGradients::Differentiate(const at::Tensor& output,
                                                          const at::Tensor& output_gradient,
                                                          const std::vector<at::Tensor>& others) {
  std::vector<at::Tensor> wanted = others;
  wanted.insert(wanted.end(), parameters_.begin(), parameters_.end());
  Differentiating() = this;
  const auto leave = c10::make_scope_exit([] { Differentiating() = nullptr; });
  std::vector<at::Tensor> found =
      torch::autograd::grad({output}, wanted, {output_gradient}, /*retain_graph=*/false,
                            /*create_graph=*/false, /*allow_unused=*/true);
  // Autograd may give one tensor twice, or a broadcast view of one.
  std::set<const void*> used = {output_gradient.storage().data()};
  for (const Product& product : products_) used.insert(product.dy.storage().data());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined() && i < others.size()) found[i] = at::zeros_like(others[i]);
    if (!found[i].defined()) continue;
    if (!found[i].is_contiguous() || !used.insert(found[i].storage().data()).second)
      found[i] = found[i].clone(at::MemoryFormat::Contiguous);
    if (i >= others.size()) gradients_[i - others.size()] = found[i];
  }
  found.resize(others.size());
  return found;
}

std::vector<at::Tensor> ParameterGradients::Complete() && {
  for (Product& product : products_) {
    const at::Tensor term = LinearWeightGradient(std::exchange(product.x, {}), std::exchange(product.dy, {}));
    at::Tensor& sum = gradients_[product.parameter];
    sum = sum.defined() ? sum.add_(term) : term;
  }
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    if (!gradients_[i].defined()) gradients_[i] = at::zeros_like(parameters_[i]);
  }
  return std::move(gradients_);
}

bool ParameterGradients::Defer(const at::Tensor& weight, const at::Tensor& x, const at::Tensor& dy) {
  ParameterGradients* layer = Differentiating();
  if (layer == nullptr) return false;
  const auto found =
      std::ranges::find_if(layer->parameters_, [&](const at::Tensor& each) { return each.is_same(weight); });
  if (found == layer->parameters_.end()) return false;
  layer->products_.push_back({static_cast<std::size_t>(found - layer->parameters_.begin()), x, dy});
  return true;
}

}  // namespace swarmflow::training
