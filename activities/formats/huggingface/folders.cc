#include "activities/formats/huggingface/folders.h"

#include <cmath>

#include "activities/data/hub.h"
#include "activities/data/sources.h"
#include "activities/formats/huggingface/layout.h"
#include "activities/formats/huggingface/model_config.h"
#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "activities/storage/initial_weights.h"
#include "training_sdk/config_keys.h"

namespace swarmflow::training {
namespace {

// In config.json. It tells an export of ours from a folder that must not be overwritten.
constexpr const char* kExportMark = "swarmflow_format";
// PEFT warns of a setting that it does not know, so an adapter has the mark in a file of its own.
constexpr const char* kPeftMarkFile = "swarmflow.json";

// A checkpoint's weights by name, with one layer's file open at a time.
class CheckpointWeights {
 public:
  explicit CheckpointWeights(const Checkpoint& checkpoint) : checkpoint_(checkpoint), base_(checkpoint) {}

  // Empty if the checkpoint has no such tensor.
  Floats Trained(const std::string& name) {
    const int layer = name.starts_with("embed.")  ? 0
                      : name.starts_with("head.") ? LayerCount(checkpoint_.GetConfig().model) - 1
                                                  : 1 + std::stoi(name.substr(sizeof "layers"));
    if (std::exchange(layer_, layer) != layer) file_ = checkpoint_.OpenLayer(layer);
    const auto found = file_->Index().Entries().find(name);
    return found == file_->Index().Entries().end() ? Floats() : FloatsOf(file_->Bytes(found->second));
  }

  // With LoRA, the frozen weight plus its adapter's product. A bias that the model lacks is zero.
  Floats Merged(ParameterShape shape) {
    const Config& config = checkpoint_.GetConfig();
    if (!config.model.IsLlama() && !config.model.bias && shape.name.ends_with(".bias"))
      return Floats(shape.Count());
    if (!config.lora.On()) return Trained(shape.name);
    shape.bfloat16 = shape.sizes.size() > 1 && config.lora.base_precision == Precision::kBfloat16;
    Floats values = FloatsOf(base_.Read(shape), shape.bfloat16 ? "BF16" : "F32");
    if (!shape.name.ends_with(".weight")) return values;
    const std::string map = shape.name.substr(0, shape.name.rfind('.'));
    const Floats down = Trained(map + ".lora_a");
    const Floats up = Trained(map + ".lora_b");
    if (down.empty()) return values;
    const std::int64_t inputs = shape.sizes[1];
    for (std::int64_t row = 0; row < shape.sizes[0]; ++row) {
      Floats change(inputs);
      for (std::int64_t inner = 0; inner < config.lora.rank; ++inner) {
        const float factor = up.at((row * config.lora.rank) + inner);
        for (std::int64_t i = 0; i < inputs; ++i) change[i] += factor * down[(inner * inputs) + i];
      }
      for (std::int64_t i = 0; i < inputs; ++i)
        values[(row * inputs) + i] += static_cast<float>(config.lora.Scale()) * change[i];
    }
    return values;
  }

 private:
  const Checkpoint& checkpoint_;
  InitialWeights base_;
  int layer_ = -1;
  std::unique_ptr<SafetensorsFile> file_;
};

// Their GPT-2's heads always fill the width. Narrower ones compute the same when they are filled up with
// zeros, and the queries make up for the other scale. Each of the matrix's rows is one channel of a head.
Floats WidenHeads(const Floats& values, std::int64_t row_size, const ModelConfig& model, bool has_queries) {
  const std::int64_t ours = model.HeadSize();
  const std::int64_t theirs = model.width / model.heads;
  const auto scale = static_cast<float>(std::sqrt(static_cast<double>(theirs) / static_cast<double>(ours)));
  Floats result(values.size() / ours * theirs);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t head = i / (ours * row_size);
    result[i + (head * (theirs - ours) * row_size)] =
        values[i] * (has_queries && head < model.heads ? scale : 1);
  }
  return result;
}

void CheckReplaceableFolder(const fs::path& folder, const char* settings) {
  const fs::path config = folder / settings;
  const bool is_file = !IsFolder(folder) && (IsObjectUrl(folder) ? StoreOf(folder).SizeOf(folder).has_value()
                                                                 : fs::exists(folder));
  std::string text;
  for (const fs::path& file : {config, folder / "adapter_config.json"})
    text += !is_file && StoreOf(file).SizeOf(file) ? ReadStored(file) : "";
  // The libraries keep our mark when they save a model that began as an export, and add their version.
  const bool is_ours =
      text.contains(kExportMark) && !text.contains("transformers_version") && !text.contains("peft_version");
  if (is_ours || (!is_file && std::ranges::all_of(StoreOf(folder).List(folder), IsPartialFile))) return;
  throw InputError(
      "{} exists, and is not an earlier export in this format; delete it, or choose another name",
      folder.string());
}

// The settings appear just before the weights, so that a folder that is left half written can be replaced.
std::string WriteModel(const fs::path& weights, const std::vector<TensorView>& tensors,
                       const std::function<Floats(std::size_t)>& get,
                       const std::function<void()>& write_settings) {
  const std::unique_ptr<Upload> out = StoreOf(weights).Create(weights);
  Sha256 digest;
  const auto write = [&](std::string_view bytes) {
    out->Append(bytes);
    digest.Add(bytes);
  };
  write(SafetensorsHeader(tensors));
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Floats values = get(index);
    if (std::ssize(values) != ParameterShape{.sizes = tensors[index].sizes}.Count())
      throw InputError("the checkpoint has no {} of the configured shape", tensors[index].name);
    write({reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size()});
  }
  write_settings();
  out->Commit();
  return digest.Finish();
}

void WriteTokenizer(const Tokenizer* tokenizer, const ModelConfig& model, const fs::path& folder) {
  if (tokenizer == nullptr) {
    for (const std::string& name : Tokenizer::CompanionNames()) {
      if (name != "config.json") StoreOf(folder).Delete(folder / name);
    }
    StoreOf(folder).Delete(folder / "tokenizer.json");
    return;
  }
  tokenizer->Save(folder, /*kept=*/"config.json");
  if (tokenizer->Companions().contains("tokenizer_config.json")) return;
  nlohmann::json settings{{"tokenizer_class", "PreTrainedTokenizerFast"},
                          {"model_max_length", model.context},
                          {"clean_up_tokenization_spaces", false},
                          {"model_input_names", {"input_ids", "attention_mask"}}};
  if (const std::optional<std::string> end = UsualEndOfText(*tokenizer)) settings["eos_token"] = *end;
  WriteStored(folder / "tokenizer_config.json", settings.dump(2) + '\n');
}

}  // namespace

std::string ExportHuggingface(const Checkpoint& checkpoint, const Tokenizer* tokenizer,
                              const fs::path& folder) {
  const ModelConfig& model = checkpoint.GetConfig().model;
  if (model.type != "gpt2" && !model.IsLlama())
    throw InputError(
        "the model is {}, and only gpt2 and llama have a Hugging Face class; use --format safetensors",
        model.type);
  ModelConfig wide = model;
  if (!model.IsLlama()) wide.head_size = 0;
  if (!model.IsLlama() && (model.width % model.heads != 0 || model.HeadSize() > wide.HeadSize()))
    throw InputError(
        "the model's heads do not fit within its width, as Hugging Face's GPT-2 needs; use --format "
        "safetensors");
  nlohmann::ordered_json settings = TheirConfig(model, tokenizer);
  settings[kExportMark] = 1;
  CheckReplaceableFolder(folder, "config.json");

  const std::vector<ParameterShape> ours = StoredShapes(model);
  std::vector<TensorView> theirs;
  for (const ParameterShape& shape : StoredShapes(wide)) {
    theirs.push_back({TheirName(model, shape.name), shape.sizes});
    if (IsTransposed(model, shape)) std::ranges::reverse(theirs.back().sizes);
  }
  CheckpointWeights weights(checkpoint);
  const auto get = [&](std::size_t index) {
    const ParameterShape& shape = ours[index];
    Floats values = weights.Merged(shape);
    if (model.IsLlama() || values.empty()) return values;
    if (shape.name.contains(".qkv."))
      values = WidenHeads(values, shape.Count() / shape.sizes[0], model, true);
    if (IsTransposed(model, shape)) values = Transposed(values, theirs[index].sizes[1]);
    if (shape.name.ends_with(".attn.out.weight")) values = WidenHeads(values, model.width, model, false);
    return values;
  };
  const std::string digest = WriteModel(folder / "model.safetensors", theirs, get, [&] {
    WriteStored(folder / "config.json", settings.dump(2) + '\n');
  });
  WriteTokenizer(tokenizer, model, folder);
  return digest;
}

std::string ExportPeft(const Checkpoint& checkpoint, const Tokenizer* tokenizer, const fs::path& folder) {
  const ModelConfig& model = checkpoint.GetConfig().model;
  const LoraConfig& lora = checkpoint.GetConfig().lora;
  if (!lora.On())
    throw InputError("the run has no adapters, since its lora.rank is 0; use --format huggingface");
  CheckReplaceableFolder(folder, kPeftMarkFile);

  std::vector<std::string> ours;
  std::vector<TensorView> theirs;
  for (const ParameterShape& shape : StoredShapes(model)) {
    const std::string map = shape.name.substr(0, shape.name.rfind('.'));
    if (!map.starts_with("layers.") || shape.sizes.size() < 2 ||
        !lora.Adapts(map.substr(map.find('.', sizeof "layers") + 1)))
      continue;
    const std::string module = "base_model.model." + TheirName(model, map);
    ours.insert(ours.end(), {map + ".lora_a", map + ".lora_b"});
    theirs.push_back({module + ".lora_A.weight", {lora.rank, shape.sizes[1]}});
    theirs.push_back({module + ".lora_B.weight", {shape.sizes[0], lora.rank}});
  }
  std::vector<std::string> targets;
  for (const std::string& map : AdaptableMaps(model)) {
    const std::string module = TheirName(model, "layers.0." + map);
    if (lora.Adapts(map))
      targets.push_back(module.substr((model.IsLlama() ? module.rfind('.') : module.find(".0.") + 2) + 1));
  }
  const auto hub = IsHubUrl(model.init_weights) ? std::optional(HubModel(model.init_weights)) : std::nullopt;
  const nlohmann::ordered_json settings{
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", hub ? hub->repository : model.init_weights},
      {"revision", hub && !hub->revision.empty() ? nlohmann::ordered_json(hub->revision) : nullptr},
      {"r", lora.rank},
      {"lora_alpha", lora.Scale() * static_cast<double>(lora.rank)},
      {"lora_dropout", lora.dropout},
      {"target_modules", targets},
      {"fan_in_fan_out", !model.IsLlama()},
      {"bias", "none"},
      {"inference_mode", true}};
  CheckpointWeights weights(checkpoint);
  const std::string digest = WriteModel(
      folder / "adapter_model.safetensors", theirs,
      [&](std::size_t index) { return weights.Trained(ours[index]); },
      [&] {
        WriteStored(folder / kPeftMarkFile, nlohmann::json{{kExportMark, 1}}.dump() + '\n');
        WriteStored(folder / "adapter_config.json", settings.dump(2) + '\n');
      });
  WriteTokenizer(tokenizer, model, folder);
  return digest;
}

}  // namespace swarmflow::training
