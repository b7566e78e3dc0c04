#include "activities/backends/libtorch/torch_layer_state.h"

#include <ATen/ATen.h>
#include <span>

#include "activities/backends/libtorch/wire.h"

namespace swarmflow::training {

std::string TorchGradient::Serialize() const { return JoinBytes(parameters); }

Tensors TorchLayerState::WithMoments() const {
  Tensors all = layer_->Parameters();
  for (const Tensors* moments : {&optimizer_.FirstMoments(), &optimizer_.SecondMoments()})
    all.insert(all.end(), moments->begin(), moments->end());
  return all;
}

void TorchLayerState::SetTensor(std::size_t index, std::string_view bytes) {
  FillFromBytes({WithMoments().at(index)}, bytes);
}

void TorchLayerState::SetFrozen(std::size_t index, std::string_view bytes) {
  FillFromBytes({layer_->Frozen().at(index)}, bytes);
}

std::string TorchLayerState::Serialize() const { return JoinBytes(WithMoments()); }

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
  optimizer_.Update(step, learning_rate, dynamic_cast<const TorchGradient&>(gradient).parameters, factor);
}

std::uint64_t TorchLayerState::Digest() const {
  if (layer_->Parameters().empty()) return 0;
  Tensors sums;
  for (const Tensor& weight : layer_->Parameters())
    sums.push_back(weight.detach().view(at::kInt).sum(at::kLong));
  const Tensor all = at::stack(sums).cpu();
  std::uint64_t digest = 0;
  for (const std::int64_t sum : std::span(all.data_ptr<std::int64_t>(), sums.size()))
    digest = (digest * 1'000'003) + sum;
  return digest;
}

bool TorchLayerState::Finite() const { return AllFinite(WithMoments()); }

}  // namespace swarmflow::training
