#include "activities/stage/islands/outer_files.h"

#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

OuterState::Values Join(const SafetensorsFile& file, const std::vector<TensorView>& tensors) {
  const auto values = std::make_shared<std::string>();
  for (const TensorView& tensor : tensors) *values += file.Floats(tensor.name, tensor.sizes);
  return values;
}

}  // namespace

std::vector<TensorView> TensorsLike(const std::vector<ParameterShape>& shapes, std::string_view prefix) {
  std::vector<TensorView> tensors;
  tensors.reserve(shapes.size());
  for (const ParameterShape& shape : shapes)
    tensors.push_back({std::string(prefix) + shape.name, shape.sizes});
  return tensors;
}

std::vector<v1::LayerFile> WriteSharedFiles(const fs::path& folder, const ModelConfig& model, int layer,
                                            const std::vector<ParameterShape>& shapes,
                                            const OuterState& outer) {
  const auto write_file = [&](const std::string& name, const std::string& values) {
    return WriteLayerFile(folder, name, [&](const auto& write) {
      write(SafetensorsHeader(TensorsLike(shapes, "")));
      write(values);
    });
  };
  return {write_file(LayerName(model, layer), *outer.shared),
          write_file(MomentumFileName(model, layer), *outer.momentum)};
}

OuterState ReadOuterState(const Checkpoint& checkpoint, int layer, const std::vector<ParameterShape>& shapes,
                          const SafetensorsFile& own) {
  const bool has_gradient =
      !shapes.empty() && own.Index().Entries().contains(std::string(kOuterGradient) + shapes.front().name);
  return {Join(*checkpoint.OpenLayer(layer), TensorsLike(shapes, "")),
          Join(*checkpoint.OpenFile(MomentumFileName(checkpoint.GetConfig().model, layer)),
               TensorsLike(shapes, "")),
          Join(own, has_gradient ? TensorsLike(shapes, kOuterGradient) : std::vector<TensorView>())};
}

}  // namespace swarmflow::training
