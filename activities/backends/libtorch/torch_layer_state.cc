#include "activities/backends/libtorch/torch_layer_state.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <numeric>
#include <span>

#include "activities/backends/libtorch/operations/operands.h"
#include "activities/backends/libtorch/wire.h"

namespace swarmflow::training {

std::string TorchGradient::Serialize() const { return JoinBytes(parameters); }

TorchLayerState::TorchLayerState(const Config& config, int index, at::Device device)
    : seed_(config.seed), optimizer_(config.optimizer), layer_(MakeLayer(config, index, device)) {
  for (const Tensor& parameter : layer_->Parameters()) {
    first_moments_.push_back(at::zeros_like(parameter));
    second_moments_.push_back(at::zeros_like(parameter));
  }
}

Tensors TorchLayerState::WithMoments() const {
  Tensors all = layer_->Parameters();
  for (const Tensors* moments : {&first_moments_, &second_moments_})
    all.insert(all.end(), moments->begin(), moments->end());
  return all;
}

void TorchLayerState::SetTensor(std::size_t index, std::string_view bytes) {
  FillFromBytes({WithMoments().at(index)}, bytes);
}

void TorchLayerState::SetFrozen(std::size_t index, std::string_view bytes) {
  FillFromBytes({layer_->Frozen().at(index)}, bytes);
}

std::string TorchLayerState::Serialize() const {
  const Tensors all = WithMoments();
  std::size_t bytes = 0;
  for (const Tensor& tensor : all) bytes += tensor.nbytes();
  ReleaseSpareMemory(bytes);  // To make room for the copy.
  return JoinBytes(all);
}

std::vector<std::string_view> TorchLayerState::InMemory() const {
  std::vector<std::string_view> bytes;
  if (!layer_->Device().is_cpu()) return bytes;
  for (const Tensor& tensor : WithMoments())
    bytes.emplace_back(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  return bytes;
}

Tensors TorchLayerState::ParseValues(std::string_view bytes) const {
  Tensors values;
  for (const Tensor& parameter : layer_->Parameters()) values.push_back(at::empty_like(parameter));
  FillFromBytes(values, bytes);
  return values;
}

std::shared_ptr<const Gradient> TorchLayerState::ParseGradient(std::string_view bytes) const {
  return std::make_shared<TorchGradient>(ParseValues(bytes));
}

void TorchLayerState::Update(std::int64_t step, double learning_rate, const Gradient& gradient,
                             double factor) {
  const Tensors& gradients = dynamic_cast<const TorchGradient&>(gradient).parameters;
  if (KernelsOf(layer_->Device()) != KernelSet::kOwn) {
    UpdateOnGpu(step, learning_rate, gradients, factor);
    return;
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    cpu::UpdateByAdam(cpu::AdamStepOf(optimizer_, step, learning_rate, factor, Shapes()[i].Decays()),
                      Values(gradients[i]), Data(layer_->Parameters()[i]), Data(first_moments_[i]),
                      Data(second_moments_[i]));
  }
}

void TorchLayerState::UpdatePortably(const OptimizerConfig& config, std::int64_t step, double learning_rate,
                                     const Gradient& gradient, double factor) {
  if (KernelsOf(layer_->Device()) == KernelSet::kOwn) {
    Update(step, learning_rate, gradient, factor);
  } else {
    LayerState::UpdatePortably(config, step, learning_rate, gradient, factor);
  }
}

void TorchLayerState::UpdateOnGpu(std::int64_t step, double learning_rate, const Tensors& gradients,
                                  double factor) {
  const c10::NoGradGuard no_grad;
  for (const bool decays : {false, true}) {
    const auto chosen = [&](const Tensors& all) {
      Tensors some;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (Shapes()[i].Decays() == decays) some.push_back(all[i]);
      }
      return some;
    };
    const Tensors weights = chosen(layer_->Parameters());
    if (weights.empty()) continue;
    const Tensors counts(weights.size(),
                         at::full({}, static_cast<double>(step + 1), weights.front().options()));
    at::_fused_adamw_(weights, at::_foreach_mul(chosen(gradients), factor), chosen(first_moments_),
                      chosen(second_moments_), {}, counts, learning_rate, optimizer_.betas[0],
                      optimizer_.betas[1], decays ? optimizer_.weight_decay : 0, optimizer_.eps,
                      /*amsgrad=*/false, /*maximize=*/false);
  }
}

std::uint64_t TorchLayerState::Digest() const {
  if (layer_->Parameters().empty()) return 0;
  Tensors sums;
  for (const Tensor& weight : layer_->Parameters()) {
    const Tensor bits = weight.detach().view(at::kInt);
    // LibTorch first makes a copy in int64 of what it sums.
    if (!HasOwnKernels(bits)) {
      sums.push_back(at::zeros({}, bits.options().dtype(at::kLong)));
      for (const Tensor& part : bits.flatten().split(1 << 22)) sums.back() += part.sum(at::kLong);
      continue;
    }
    const auto* values = bits.data_ptr<std::int32_t>();
    sums.push_back(
        at::scalar_tensor(std::accumulate(values, values + bits.numel(), std::int64_t{0}), at::kLong));
  }
  const Tensor all = at::stack(sums).cpu();
  std::uint64_t digest = 0;
  for (const std::int64_t sum : std::span(all.data_ptr<std::int64_t>(), sums.size()))
    digest = (digest * 1'000'003) + sum;
  return digest;
}

bool TorchLayerState::Finite() const { return AllFinite(WithMoments()); }

}  // namespace swarmflow::training
