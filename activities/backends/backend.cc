#include "activities/backends/backend.h"

#include <array>
#include <stdexcept>

#include "activities/backends/cpu/kernels.h"

namespace swarmflow::training {
namespace {

constexpr std::array<std::string_view, 3> kPrefixes = {"", kFirstMoment, kSecondMoment};

}  // namespace

void LayerState::Restore(bool with_moments, const Finder& find) {
  const std::size_t count = Shapes().size();
  for (std::size_t index = 0; index < (with_moments ? kPrefixes.size() : 1) * count; ++index) {
    const ParameterShape& shape = Shapes()[index % count];
    SetTensor(index, find(std::string(kPrefixes.at(index / count)) + shape.name, shape.sizes));
  }
}

void LayerState::Deserialize(std::string_view bytes) {
  for (std::size_t index = 0; const TensorView& view : ViewsOf(Shapes(), bytes))
    SetTensor(index++, view.bytes);
}

std::string LayerState::Weights() const {
  std::string weights;
  const std::vector<std::string_view> tensors = InMemory();
  if (tensors.empty()) {
    const std::string all = Serialize();
    return all.substr(0, all.size() / kPrefixes.size());
  }
  for (std::size_t index = 0; index < Shapes().size(); ++index) weights += tensors[index];
  return weights;
}

void LayerState::SetWeights(std::string_view bytes) {
  for (std::size_t index = 0; const ParameterShape& shape : Shapes()) {
    SetTensor(index++, bytes.substr(0, shape.Bytes()));
    bytes.remove_prefix(shape.Bytes());
  }
}

void LayerState::UpdatePortably(const OptimizerConfig& config, std::int64_t step, double learning_rate,
                                const Gradient& gradient, double factor) {
  std::string state = Serialize();
  const std::string slopes = gradient.Serialize();
  const std::span all(reinterpret_cast<const float*>(slopes.data()), slopes.size() / sizeof(float));
  if (state.size() != kPrefixes.size() * slopes.size())
    throw std::invalid_argument("a layer's gradient has the wrong size");
  std::int64_t first = 0;
  for (const ParameterShape& shape : Shapes()) {
    float* weights = reinterpret_cast<float*>(state.data()) + first;
    cpu::UpdateByAdam(cpu::AdamStepOf(config, step, learning_rate, factor, shape.Decays()),
                      all.subspan(first, shape.Count()), weights, weights + all.size(),
                      weights + (2 * all.size()));
    first += shape.Count();
  }
  Deserialize(state);
}

std::vector<TensorView> StoredTensors(const std::vector<ParameterShape>& shapes) {
  std::vector<TensorView> tensors;
  for (const std::string_view prefix : kPrefixes) {
    for (const ParameterShape& shape : shapes)
      tensors.push_back({std::string(prefix) + shape.name, shape.sizes});
  }
  return tensors;
}

std::vector<TensorView> ViewsOf(const std::vector<ParameterShape>& shapes, std::string_view serialized) {
  std::vector<TensorView> views = StoredTensors(shapes);
  for (std::size_t index = 0; index < views.size(); ++index) {
    const std::size_t size = sizeof(float) * shapes[index % shapes.size()].Count();
    if (serialized.size() < size) throw std::invalid_argument("a layer's values are too few");
    views[index].bytes = serialized.substr(0, size);
    serialized.remove_prefix(size);
  }
  if (!serialized.empty()) throw std::invalid_argument("a layer's values are too many");
  return views;
}

}  // namespace swarmflow::training
