#include "activities/backends/backend.h"

#include <array>
#include <stdexcept>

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

std::vector<TensorView> ViewsOf(const std::vector<ParameterShape>& shapes, std::string_view serialized) {
  std::vector<TensorView> views;
  for (const std::string_view prefix : kPrefixes) {
    for (const ParameterShape& shape : shapes) {
      const std::size_t size = sizeof(float) * shape.Count();
      if (serialized.size() < size) throw std::invalid_argument("a layer's values are too few");
      views.push_back({std::string(prefix) + shape.name, shape.sizes, serialized.substr(0, size)});
      serialized.remove_prefix(size);
    }
  }
  if (!serialized.empty()) throw std::invalid_argument("a layer's values are too many");
  return views;
}

}  // namespace swarmflow::training
