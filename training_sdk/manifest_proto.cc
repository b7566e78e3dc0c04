#include "training_sdk/manifest_proto.h"

#include <absl/strings/str_join.h>
#include <format>
#include <ranges>

#include "common/text.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

constexpr std::int64_t kMaxParameters = std::int64_t{1} << 40;

using Parameters = google::protobuf::RepeatedPtrField<v1::LayerManifest::Parameter>;

Parameters ShapesToProto(const std::vector<ParameterShape>& shapes) {
  Parameters parameters;
  for (const ParameterShape& shape : shapes) {
    v1::LayerManifest::Parameter& parameter = *parameters.Add();
    const std::size_t dot = shape.name.find('.', shape.name.starts_with("layers.") ? sizeof "layers" : 0);
    parameter.set_name(shape.name.substr(dot + 1));
    parameter.mutable_sizes()->Assign(shape.sizes.begin(), shape.sizes.end());
    parameter.set_bfloat16(shape.bfloat16);
  }
  return parameters;
}

std::vector<ParameterShape> ShapesFromProto(const Parameters& parameters, const std::string& layer_name) {
  std::vector<ParameterShape> shapes;
  for (const v1::LayerManifest::Parameter& each : parameters)
    shapes.push_back(
        {layer_name + '.' + each.name(), {each.sizes().begin(), each.sizes().end()}, each.bfloat16()});
  return shapes;
}

v1::LayerManifest LayerToProto(const LayerManifest& layer) {
  v1::LayerManifest message;
  *message.mutable_parameters() = ShapesToProto(layer.parameters);
  *message.mutable_frozen() = ShapesToProto(layer.frozen);
  message.set_borrowed_count(layer.borrowed_count);
  message.set_cost(layer.cost);
  message.set_activation_bytes(layer.activation_bytes);
  message.set_code(layer.code);
  message.set_overhead_bytes(layer.overhead_bytes);
  message.set_scratch_bytes(layer.scratch_bytes);
  message.set_narrowed_count(layer.narrowed_count);
  message.set_accelerator_activation_bytes(layer.accelerator_activation_bytes);
  message.set_accelerator_scratch_bytes(layer.accelerator_scratch_bytes);
  return message;
}

std::string Describe(const ParameterShape& shape) {
  return std::format("{} [{}]", shape.name, absl::StrJoin(shape.sizes, ", "));
}

}  // namespace

v1::ModelManifest ToProto(const Manifest& manifest) {
  if (manifest.ParameterCount() > kMaxParameters) {
    throw ConfigError(
        std::format("the model has {} parameters, and the limit is {}; lower model.width or model.layers",
                    FormatCount(manifest.ParameterCount()), FormatCount(kMaxParameters)));
  }
  v1::ModelManifest message;
  std::map<std::string, std::uint32_t> indices;
  for (const LayerManifest& layer : manifest.layers) {
    const v1::LayerManifest described = LayerToProto(layer);
    const auto [entry, is_new] =
        indices.try_emplace(described.SerializeAsString(), message.distinct_layers_size());
    if (is_new) *message.add_distinct_layers() = described;
    message.add_layers(entry->second);
  }
  return message;
}

LayerManifest FromProto(const v1::LayerManifest& message, const std::string& layer_name) {
  return {ShapesFromProto(message.parameters(), layer_name),
          message.borrowed_count(),
          message.cost(),
          message.activation_bytes(),
          message.code(),
          ShapesFromProto(message.frozen(), layer_name),
          message.scratch_bytes(),
          message.narrowed_count(),
          message.accelerator_activation_bytes(),
          message.accelerator_scratch_bytes(),
          message.overhead_bytes()};
}

Manifest FromProto(const v1::ModelManifest& message, const ModelConfig& model) {
  const auto is_listed = [&](std::uint32_t index) {
    return std::cmp_less(index, message.distinct_layers_size());
  };
  if (message.layers_size() != LayerCount(model) || !std::ranges::all_of(message.layers(), is_listed))
    throw std::invalid_argument("the model's manifest does not have the configured layers");
  Manifest manifest;
  for (int index = 0; index < message.layers_size(); ++index)
    manifest.layers.push_back(
        FromProto(message.distinct_layers(static_cast<int>(message.layers(index))), LayerName(model, index)));
  return manifest;
}

std::optional<std::string> ModelDifference(const Manifest& expected, const Manifest& other,
                                           const ModelConfig& model) {
  for (int index = 0; index < LayerCount(model); ++index) {
    const std::vector<ParameterShape>& wanted = expected.layers.at(index).parameters;
    const std::vector<ParameterShape>& found = other.layers.at(index).parameters;
    const auto [one, two] = std::ranges::mismatch(wanted, found);
    if (one != wanted.end() || two != found.end()) {
      return std::format("it has {} where the run has {}", two == found.end() ? "nothing" : Describe(*two),
                         one == wanted.end() ? "nothing" : Describe(*one));
    }
    if (expected.layers[index].code != other.layers[index].code)
      return std::format("it computes {} with other operations", LayerName(model, index));
  }
  return std::nullopt;
}

}  // namespace swarmflow::training
