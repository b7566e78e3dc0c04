#include "activities/backends/libtorch/layer_state.h"

#include <ATen/ATen.h>

#include <span>

#include "activities/backends/libtorch/adam.h"
#include "activities/backends/libtorch/wire.h"

namespace swarmflow::training {
namespace {

constexpr std::array<std::string_view, 3> kPrefixes = {"", kFirstMoment, kSecondMoment};

Tensors WithMoments(const Layer& layer, const Adam& optimizer) {
  Tensors all = layer.Parameters();
  for (const Tensors* moments : {&optimizer.FirstMoments(), &optimizer.SecondMoments()})
    all.insert(all.end(), moments->begin(), moments->end());
  return all;
}

}  // namespace

std::string Serialize(const Gradient& gradient) { return JoinBytes(gradient.parameters); }

LayerState::LayerState(const Config& config, int index, const std::string& device)
    : layer_(MakeLayer(config, index, at::Device(device))),
      optimizer_(std::make_unique<Adam>(config.optimizer, layer_->Parameters())) {}

LayerState::~LayerState() = default;

void LayerState::Initialize(std::int64_t seed) { layer_->Initialize(seed); }

void LayerState::Restore(bool with_moments, const Finder& find) {
  const Tensors all = WithMoments(*layer_, *optimizer_);
  const std::size_t count = layer_->Shapes().size();
  for (std::size_t i = 0; i < (with_moments ? all.size() : count); ++i) {
    const ParameterShape& shape = layer_->Shapes()[i % count];
    FillFromBytes({all[i]}, find(std::string(kPrefixes.at(i / count)) + shape.name, shape.sizes));
  }
}

void LayerState::Deserialize(std::string_view bytes) {
  FillFromBytes(WithMoments(*layer_, *optimizer_), bytes);
}

std::string LayerState::Serialize() const { return JoinBytes(WithMoments(*layer_, *optimizer_)); }

std::shared_ptr<const Gradient> LayerState::ParseGradient(std::string_view bytes) const {
  Tensors values;
  for (const Tensor& parameter : layer_->Parameters()) values.push_back(at::empty_like(parameter));
  FillFromBytes(values, bytes);
  return std::make_shared<Gradient>(Gradient{std::move(values)});
}

void LayerState::Update(std::int64_t step, double learning_rate, const Gradient& gradient, double factor) {
  optimizer_->Update(step, learning_rate, gradient.parameters, factor);
}

std::uint64_t LayerState::Digest() const {
  Tensors sums;
  for (const Tensor& weight : layer_->Parameters())
    sums.push_back(weight.detach().view(at::kInt).sum(at::kLong));
  const Tensor all = at::stack(sums).cpu();
  std::uint64_t digest = 0;
  for (const std::int64_t sum : std::span(all.data_ptr<std::int64_t>(), sums.size()))
    digest = (digest * 1'000'003) + sum;
  return digest;
}

bool LayerState::Finite() const { return AllFinite(WithMoments(*layer_, *optimizer_)); }

std::vector<TensorView> ViewsOf(const ModelConfig& model, int layer, std::string_view serialized) {
  std::vector<TensorView> views;
  const std::vector<ParameterShape> shapes = ShapesOf(model, layer);
  for (const std::string_view prefix : kPrefixes) {
    for (const ParameterShape& shape : shapes) {
      views.push_back({std::string(prefix) + shape.name, shape.sizes,
                       serialized.substr(0, sizeof(float) * shape.Count())});
      serialized.remove_prefix(views.back().bytes.size());
    }
  }
  return views;
}

}  // namespace swarmflow::training
