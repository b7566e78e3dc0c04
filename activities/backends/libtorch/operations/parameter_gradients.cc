#include "activities/backends/libtorch/operations/parameter_gradients.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <algorithm>
#include <map>
#include <set>

#include "activities/backends/libtorch/operations/operands.h"

namespace swarmflow::training {
namespace {

// Autograd goes through a CPU's tensors on the thread that called it.
ParameterGradients*& Differentiating() {
  thread_local ParameterGradients* current = nullptr;
  return current;
}

bool IsLookup(const ParameterGradients::Factors& factors) { return !factors.input.is_floating_point(); }

void AddProduct(const at::Tensor& sum, const ParameterGradients::Factors& factors) {
  if (!IsLookup(factors)) {
    MultiplyInto(sum, factors.dy.t(), factors.input, Into::kAdd);
    return;
  }
  const std::int64_t width = sum.size(1);
  std::map<std::int64_t, std::vector<float>> rows;
  for (std::int64_t i = 0; i < factors.input.numel(); ++i) {
    std::vector<float>& row =
        rows.try_emplace(factors.input.data_ptr<std::int64_t>()[i], width).first->second;
    cpu::Add(Values(factors.dy).subspan(i * width, width), row.data());
  }
  for (const auto& [index, row] : rows) cpu::Add(row, Data(sum) + (index * width));
}

}  // namespace

ParameterGradients::ParameterGradients(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) parameters_.push_back({parameter});
}

std::vector<at::Tensor> ParameterGradients::Differentiate(const at::Tensor& output,
                                                          const at::Tensor& output_gradient,
                                                          const std::vector<at::Tensor>& others) {
  std::vector<at::Tensor> wanted = others;
  for (const Terms& terms : parameters_) wanted.push_back(terms.parameter);
  Differentiating() = this;
  const auto leave = c10::make_scope_exit([] { Differentiating() = nullptr; });
  std::vector<at::Tensor> found =
      torch::autograd::grad({output}, wanted, {output_gradient}, /*retain_graph=*/false,
                            /*create_graph=*/false, /*allow_unused=*/true);
  // Autograd may give one tensor twice, or a broadcast view of one.
  std::set<const void*> used = {output_gradient.storage().data()};
  for (const Terms& terms : parameters_) {
    for (const Factors& factors : terms.deferred) used.insert(factors.dy.storage().data());
  }
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined() && i < others.size()) found[i] = at::zeros_like(others[i]);
    if (!found[i].defined()) continue;
    if (!found[i].is_contiguous() || !used.insert(found[i].storage().data()).second)
      found[i] = found[i].clone(at::MemoryFormat::Contiguous);
    if (i >= others.size()) parameters_[i - others.size()].computed = found[i];
  }
  found.resize(others.size());
  return found;
}

ParameterGradients ParameterGradients::TakeLast() {
  ParameterGradients last;
  last.parameters_.push_back(std::move(parameters_.back()));
  parameters_.pop_back();
  return last;
}

at::Tensor ParameterGradients::Evaluate(Terms terms) {
  at::Tensor sum = std::move(terms.computed);
  const auto sizes = terms.parameter.sizes();
  for (const Factors& factors : terms.deferred) {
    if (!sum.defined() && !IsLookup(factors)) {
      MultiplyInto(sum = at::empty(sizes, terms.parameter.options()), factors.dy.t(), factors.input);
      continue;
    }
    if (!sum.defined()) sum = at::zeros(sizes, terms.parameter.options());
    AddProduct(sum, factors);
  }
  return sum.defined() ? sum : at::zeros(sizes, terms.parameter.options());
}

std::vector<at::Tensor> ParameterGradients::Complete() && {
  std::vector<at::Tensor> gradients;
  gradients.reserve(parameters_.size());
  for (Terms& terms : parameters_) gradients.push_back(Evaluate(std::move(terms)));
  return gradients;
}

void ParameterGradients::AddTo(const std::vector<at::Tensor>& sums) && {
  std::vector<at::Tensor> other_sums;
  std::vector<at::Tensor> other_terms;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    Terms terms = std::move(parameters_[i]);
    if (!terms.computed.defined() && terms.deferred.size() == 1) {
      AddProduct(sums.at(i), terms.deferred.front());
    } else {
      other_sums.push_back(sums.at(i));
      other_terms.push_back(Evaluate(std::move(terms)));
    }
  }
  AddInto(other_sums, other_terms);
}

at::Tensor ParameterGradients::Defer(const at::Tensor& weight, const Factors& factors) {
  if (ParameterGradients* layer = Differentiating()) {
    const auto found = std::ranges::find_if(
        layer->parameters_, [&](const Terms& each) { return each.parameter.is_same(weight); });
    if (found != layer->parameters_.end()) {
      found->deferred.push_back(factors);
      return {};
    }
  }
  return Evaluate({.parameter = weight, .deferred = {factors}});
}

}  // namespace swarmflow::training
