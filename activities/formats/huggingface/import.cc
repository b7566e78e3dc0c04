#include "activities/formats/huggingface/import.h"

#include <absl/strings/str_join.h>
#include <cmath>
#include <deque>

#include "activities/data/hub.h"
#include "activities/formats/huggingface/layout.h"
#include "activities/formats/huggingface/model_config.h"
#include "activities/storage/errors.h"
#include "activities/storage/initial_weights.h"
#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

// A folder's safetensors files, of which a large model has several.
class TheirWeights {
 public:
  TheirWeights(fs::path folder, const PathCheck& check) : folder_(std::move(folder)) {
    for (const std::string& name : FileNames(check)) {
      const fs::path path = folder_ / name;
      if (check) check(path);
      if (!StoreOf(path).SizeOf(path))
        throw InputError("{} is missing; download or copy the model again", path.string());
      std::unique_ptr<Ranges> file = StoreOf(path).OpenRanges(path);
      SafetensorsIndex index(path, *file);
      files_.emplace_back(std::move(file), std::move(index));
    }
  }

  [[nodiscard]] Floats Get(const std::string& name, const std::vector<std::int64_t>& sizes) const {
    for (const auto& [file, index] : files_) {
      auto found = index.Entries().find(name);
      // A model that is saved without its head has names without their first part.
      if (found == index.Entries().end()) found = index.Entries().find(name.substr(name.find('.') + 1));
      if (found == index.Entries().end()) continue;
      const SafetensorsIndex::Entry& entry = found->second;
      if (entry.type != "F32" && entry.type != "F16" && entry.type != "BF16")
        throw InputError("{} has {} as {:.20}; save it in float32, float16 or bfloat16", folder_.string(),
                         name, entry.type);
      if (entry.sizes != sizes ||
          entry.length != ParameterShape{.sizes = sizes, .bfloat16 = entry.type != "F32"}.Bytes())
        throw InputError("{} has {} with another shape than {}, which its config.json implies",
                         folder_.string(), name, sizes);
      Floats values = FloatsOf(file->Scan(entry.start, entry.length), entry.type);
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
        throw InputError("{} has values in {} that are not finite", folder_.string(), name);
      return values;
    }
    throw InputError("{} has no tensor {}, which the model needs", folder_.string(), name);
  }

 private:
  [[nodiscard]] std::set<std::string> FileNames(const PathCheck& check) const {
    if (IsReadable(folder_ / "model.safetensors")) return {"model.safetensors"};
    std::set<std::string> names;
    if (const fs::path index = folder_ / "model.safetensors.index.json"; IsReadable(index)) {
      if (check) check(index);
      const std::string text = ReadStored(index);
      try {
        const nlohmann::json listed = ReadTypedJson(text);
        for (const nlohmann::json& name : listed.at("weight_map"))
          names.insert(fs::path(name.get<std::string>()).filename());
      } catch (const std::exception& error) {
        throw InputError("{} is damaged ({}); download or copy the model again", index.string(),
                         error.what());
      }
      return names;
    }
    for (const std::string& name : StoreOf(folder_).List(folder_)) {
      if (name.starts_with("model-") && name.ends_with(".safetensors")) names.insert(name);
    }
    if (!names.empty()) return names;
    throw InputError(
        "{} has no model.safetensors; load the model with transformers, and save it again with "
        "save_pretrained",
        folder_.string());
  }

  fs::path folder_;
  std::deque<WeightsFile> files_;
};

void WriteConverted(const Config& config, const std::vector<ParameterShape>& shapes,
                    const std::function<Floats(const ParameterShape&)>& get,
                    const std::function<void(std::string_view)>& write) {
  const bool narrow = config.lora.On() && config.lora.base_precision == Precision::kBfloat16;
  std::vector<TensorView> views;
  views.reserve(shapes.size());
  for (const ParameterShape& shape : shapes)
    views.push_back({shape.name, shape.sizes, {}, narrow && shape.sizes.size() > 1});
  write(SafetensorsHeader(views));
  for (const auto& [shape, view] : std::views::zip(shapes, views))
    write(BytesOfFloats(get(shape), view.bfloat16));
}

}  // namespace

bool NeedsConversion(const Config& config) {
  const std::string& source = config.model.init_weights;
  return !source.empty() && (config.lora.On() || IsHubUrl(source) || IsFolder(source));
}

void ConvertWeights(const Config& config, const std::function<void(std::string_view)>& write,
                    const PathCheck& check) {
  const ModelConfig& model = config.model;
  const auto is_lacking = [&](const ParameterShape& shape) {
    return !model.IsLlama() && !model.bias && shape.name.ends_with(".bias");
  };
  std::vector<ParameterShape> shapes = StoredShapes(model);
  std::erase_if(shapes, is_lacking);
  const fs::path source = LocalModel(model.init_weights, /*with_weights=*/true);
  if (!IsFolder(source)) {
    const WeightsFile weights = OpenInitialWeights(source, shapes);
    WriteConverted(
        config, shapes,
        [&](const ParameterShape& shape) {
          const SafetensorsIndex::Entry& entry = weights.index.Floats(shape.name, shape.sizes);
          return FloatsOf(weights.file->Scan(entry.start, entry.length));
        },
        write);
    return;
  }

  const PathCheck local_check = IsHubUrl(model.init_weights) ? nullptr : check;
  if (local_check) local_check(source / "config.json");
  const ModelConfig theirs = ReadPretrained(source, model).model;
  if (model.context > theirs.context)
    throw InputError("model.context is {}, and {} takes at most {}; lower it", model.context,
                     model.init_weights, theirs.context);
  ModelConfig fitted = theirs;
  fitted.context = model.context;
  fitted.tie_embeddings = theirs.Tied() && model.Tied();
  if (const auto differences = ConfigDifferences({.model = fitted}, {.model = model}); !differences.empty())
    throw InputError("{} holds another model ({}); leave those keys out", model.init_weights,
                     absl::StrJoin(differences, ", "));

  const TheirWeights weights(source, local_check);
  const auto get = [&](const ParameterShape& shape) {
    std::vector<std::int64_t> sizes = shape.sizes;
    if (IsTransposed(model, shape)) std::swap(sizes[0], sizes[1]);
    if (shape.name == "embed.position") sizes[0] = theirs.context;
    Floats values = weights.Get(
        TheirName(model, shape.name == "head.out.weight" && theirs.Tied() ? "embed.token" : shape.name),
        sizes);
    values.resize(shape.Count());
    return IsTransposed(model, shape) ? Transposed(values, sizes[0]) : std::move(values);
  };
  for (const ParameterShape& shape : StoredShapes(model)) {
    if (is_lacking(shape) && std::ranges::count(get(shape), 0.0F) != shape.Count())
      throw InputError("{} has biases, which would be lost; set model.bias to true", model.init_weights);
  }
  WriteConverted(config, shapes, get, write);
}

}  // namespace swarmflow::training
