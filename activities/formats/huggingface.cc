#include "activities/formats/huggingface.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <deque>

#include "activities/storage/digest.h"
#include "activities/storage/errors.h"
#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

using Floats = std::vector<float>;

// In config.json. It also tells an export of ours from a folder that must not be overwritten.
constexpr const char* kExportMark = "swarmflow_format";

std::string TheirName(const std::string& ours) {
  static const std::map<std::string, std::string> parts = {
      {"attn.norm", "ln_1"}, {"attn.qkv", "attn.c_attn"}, {"attn.out", "attn.c_proj"},
      {"mlp.norm", "ln_2"},  {"mlp.up", "mlp.c_fc"},      {"mlp.down", "mlp.c_proj"}};
  const std::vector<std::string> words = absl::StrSplit(ours, '.');
  if (words[0] == "embed") return words[1] == "token" ? "transformer.wte.weight" : "transformer.wpe.weight";
  if (words[0] == "head") return words[1] == "out" ? "lm_head.weight" : "transformer.ln_f." + words[2];
  return std::format("transformer.h.{}.{}.{}", words[1], parts.at(words[2] + '.' + words[3]), words[4]);
}

// Their blocks' matrices are [inputs, outputs].
bool IsTransposed(const ParameterShape& shape) {
  return shape.name.starts_with("layers.") && shape.sizes.size() == 2;
}

Floats Transposed(const Floats& values, std::int64_t rows) {
  const std::int64_t columns = std::ssize(values) / rows;
  Floats result(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    result[(i % columns * rows) + (i / columns)] = values[i];
  return result;
}

// The tensors of a GPT-2 in this format, by our names and in our orientation. The format always has every
// bias.
std::vector<ParameterShape> FullShapes(const ModelConfig& model) {
  const std::int64_t width = model.width;
  const std::int64_t inner = model.heads * model.HeadSize();
  std::vector<ParameterShape> shapes = {{"embed.token", {model.vocab, width}},
                                        {"embed.position", {model.context, width}}};
  const auto add = [&](const std::string& name, const std::vector<std::int64_t>& sizes) {
    shapes.push_back({name + ".weight", sizes});
    shapes.push_back({name + ".bias", {sizes.front()}});
  };
  for (int layer = 1; layer <= model.layers; ++layer) {
    const std::string name = LayerName(model, layer);
    add(name + ".attn.norm", {width});
    add(name + ".attn.qkv", {3 * inner, width});
    add(name + ".attn.out", {width, inner});
    add(name + ".mlp.norm", {width});
    add(name + ".mlp.up", {model.widening * width, width});
    add(name + ".mlp.down", {width, model.widening * width});
  }
  add("head.norm", {width});
  if (!model.Tied()) shapes.push_back({"head.out.weight", {model.vocab, width}});
  return shapes;
}

float FromHalf(std::uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10) & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? INFINITY
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

Floats FloatsOf(std::string_view bytes, const std::string& type = "F32") {
  Floats values(bytes.size() / (type == "F32" ? 4 : 2));
  if (type == "F32") std::memcpy(values.data(), bytes.data(), sizeof(float) * values.size());
  for (std::int64_t i = 0; type != "F32" && i < std::ssize(values); ++i)
    values[i] = type == "F16" ? FromHalf(IdAt(bytes, i, 2))
                              : std::bit_cast<float>(static_cast<std::uint32_t>(IdAt(bytes, i, 2) << 16));
  return values;
}

class Tensors32 {
 public:
  void Add(std::string name, std::vector<std::int64_t> sizes, Floats values) {
    const Floats& kept = values_.emplace_back(std::move(values));
    views_.push_back({std::move(name),
                      std::move(sizes),
                      {reinterpret_cast<const char*>(kept.data()), sizeof(float) * kept.size()}});
  }
  [[nodiscard]] const std::vector<TensorView>& Views() const { return views_; }

 private:
  std::deque<Floats> values_;
  std::vector<TensorView> views_;
};

// The folder's safetensors files, of which a large model has several.
class TheirWeights {
 public:
  TheirWeights(fs::path folder, const PathCheck& check) : folder_(std::move(folder)) {
    for (const std::string& name : StoreOf(folder_).List(folder_)) {
      if (name != "model.safetensors" && !(name.starts_with("model-") && name.ends_with(".safetensors")))
        continue;
      if (check) check(folder_ / name);
      files_.emplace_back(folder_ / name);
    }
    if (files_.empty())
      throw InputError(
          "{} has no model.safetensors; load the model with transformers, and save it again with "
          "save_pretrained",
          folder_.string());
  }

  [[nodiscard]] Floats Get(const std::string& name, const std::vector<std::int64_t>& sizes) const {
    for (const SafetensorsFile& file : files_) {
      auto found = file.Index().Entries().find(name);
      // A GPT2Model, which has no head, saves its names without their first part.
      if (found == file.Index().Entries().end())
        found = file.Index().Entries().find(name.substr(name.find('.') + 1));
      if (found == file.Index().Entries().end()) continue;
      const SafetensorsIndex::Entry& entry = found->second;
      if (entry.type != "F32" && entry.type != "F16" && entry.type != "BF16")
        throw InputError("{} has {} as {:.20}; save it in float32, float16 or bfloat16", folder_.string(),
                         name, entry.type);
      Floats values = FloatsOf(file.Bytes(entry), entry.type);
      if (entry.sizes != sizes || std::ssize(values) != ParameterShape{.sizes = sizes}.Count())
        throw InputError("{} has {} with another shape than {}, which its config.json implies",
                         folder_.string(), name, sizes);
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
        throw InputError("{} has values in {} that are not finite", folder_.string(), name);
      return values;
    }
    throw InputError("{} has no tensor {}, which the model needs", folder_.string(), name);
  }

 private:
  fs::path folder_;
  std::deque<SafetensorsFile> files_;
};

// Their heads always fill the width. Narrower ones compute the same when they are filled up with zeros, and
// the queries make up for the other scale. Each of the matrix's rows is one channel of a head.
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

nlohmann::ordered_json TheirConfig(const ModelConfig& model, const Tokenizer* tokenizer) {
  nlohmann::json end;
  if (tokenizer != nullptr && tokenizer->EndOfText()) end = *tokenizer->EndOfText();
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"vocab_size", model.vocab},
          {"n_positions", model.context},
          {"n_embd", model.width},
          {"n_layer", model.layers},
          {"n_head", model.heads},
          {"n_inner", model.widening * model.width},
          {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", 1e-5},
          {"embd_pdrop", model.dropout},
          {"attn_pdrop", model.dropout},
          {"resid_pdrop", model.dropout},
          {"tie_word_embeddings", model.Tied()},
          {"bos_token_id", end},
          {"eos_token_id", end},
          {kExportMark, 1}};
}

void CheckReplaceableFolder(const fs::path& folder) {
  const fs::path config = folder / "config.json";
  const bool is_file = !IsFolder(folder) && (IsObjectUrl(folder) ? StoreOf(folder).SizeOf(folder).has_value()
                                                                 : fs::exists(folder));
  const std::string text = !is_file && StoreOf(config).SizeOf(config) ? ReadStored(config) : "";
  // `transformers` keeps our mark when it saves a model that began as an export.
  const bool is_ours = text.contains(kExportMark) && !text.contains("transformers_version");
  if (is_ours || (!is_file && std::ranges::all_of(StoreOf(folder).List(folder), IsPartialFile))) return;
  throw InputError("{} exists, and is not an earlier export; delete it, or choose another name",
                   folder.string());
}

}  // namespace

ModelConfig HuggingfaceModel(const fs::path& folder, ModelConfig model) {
  const fs::path file = folder / "config.json";
  if (!StoreOf(file).SizeOf(file))
    throw InputError(
        "{} has no config.json; model.init_weights must name a Hugging Face GPT-2 folder, or a file from "
        "`train export`",
        folder.string());
  const std::string text = ReadStored(file);
  try {
    const nlohmann::json theirs = ReadTypedJson(text);
    const auto expect = [&](const char* key, const std::vector<nlohmann::json>& values) {
      if (theirs.contains(key) && !std::ranges::contains(values, theirs[key]))
        throw InputError("{} is {}, and only {} can be trained here", key, Abbreviate(theirs[key].dump(), 60),
                         values.front().dump());
    };
    if (!theirs.contains("model_type")) throw InputError("it has no model_type");
    expect("model_type", {"gpt2"});
    expect("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    expect("layer_norm_epsilon", {1e-5});
    expect("scale_attn_weights", {true});
    expect("scale_attn_by_inverse_layer_idx", {false});
    expect("add_cross_attention", {false});
    // The defaults are GPT2Config's.
    Config config{.model = std::move(model)};
    MergeConfig(config, {{"model",
                          {{"type", "gpt2"},
                           {"layers", theirs.value("n_layer", 12.0)},
                           {"width", theirs.value("n_embd", 768.0)},
                           {"heads", theirs.value("n_head", 12.0)},
                           {"head_size", 0},
                           {"widening", 4},
                           {"context", theirs.value("n_positions", 1024.0)},
                           {"vocab", theirs.value("vocab_size", 50257.0)},
                           {"tie_embeddings", theirs.value("tie_word_embeddings", true)}}}});
    if (const nlohmann::json inner = theirs.value("n_inner", nlohmann::json()); !inner.is_null())
      MergeConfig(config,
                  {{"model.widening", inner.get<double>() / static_cast<double>(config.model.width)}});
    return config.model;
  } catch (const std::exception& error) {
    throw InputError("{} is not that of a usable GPT-2: {}", file.string(), error.what());
  }
}

void ImportHuggingface(const fs::path& folder, const ModelConfig& model,
                       const std::function<void(std::string_view)>& write, const PathCheck& check) {
  if (check) check(folder / "config.json");
  const ModelConfig theirs = HuggingfaceModel(folder, model);
  ModelConfig fitted = theirs;
  fitted.context = std::min(theirs.context, model.context);
  fitted.tie_embeddings = theirs.Tied() && model.Tied();
  if (const auto differences = ConfigDifferences({.model = fitted}, {.model = model}); !differences.empty())
    throw InputError("{} holds another model ({}); leave those keys out", folder.string(),
                     absl::StrJoin(differences, ", "));

  const TheirWeights weights(folder, check);
  Tensors32 ours;
  for (const ParameterShape& shape : FullShapes(model)) {
    std::vector<std::int64_t> sizes = shape.sizes;
    if (IsTransposed(shape)) std::swap(sizes[0], sizes[1]);
    if (shape.name == "embed.position") sizes[0] = theirs.context;
    Floats values = weights.Get(
        TheirName(shape.name == "head.out.weight" && theirs.Tied() ? "embed.token" : shape.name), sizes);
    values.resize(shape.Count());
    if (model.bias || !shape.name.ends_with(".bias")) {
      ours.Add(shape.name, shape.sizes,
               IsTransposed(shape) ? Transposed(values, sizes[0]) : std::move(values));
    } else if (std::ranges::count(values, 0.0F) != shape.Count()) {
      throw InputError("{} has biases, which would be lost; set model.bias to true", folder.string());
    }
  }
  WriteSafetensors(ours.Views(), write);
}

std::string ExportHuggingface(const Checkpoint& checkpoint, const Tokenizer* tokenizer,
                              const fs::path& folder) {
  const ModelConfig& model = checkpoint.GetConfig().model;
  if (model.type != "gpt2")
    throw InputError("the model is {}, and only gpt2 has a Hugging Face class; use --format safetensors",
                     model.type);
  if (model.width % model.heads != 0 || model.heads * model.HeadSize() > model.width)
    throw InputError(
        "the model's heads do not fit within its width, as Hugging Face's GPT-2 needs; use --format "
        "safetensors");
  CheckReplaceableFolder(folder);

  std::map<std::string, Floats> ours;
  for (int layer = 0; layer < LayerCount(model); ++layer) {
    const std::unique_ptr<SafetensorsFile> file = checkpoint.OpenLayer(layer);
    for (const std::string& name : file->Index().Weights())
      ours[name] = FloatsOf(file->Bytes(file->Index().Entries().at(name)));
  }
  ModelConfig wide = model;
  wide.head_size = 0;
  Tensors32 theirs;
  for (auto [shape, narrow] : std::views::zip(FullShapes(wide), FullShapes(model))) {
    Floats values = std::move(ours[shape.name]);
    values.resize(narrow.Count());  // A bias that the model lacks is zero.
    if (shape.name.contains(".qkv."))
      values = WidenHeads(values, shape.Count() / shape.sizes[0], model, true);
    if (IsTransposed(shape)) {
      values = Transposed(values, shape.sizes[0]);
      std::swap(shape.sizes[0], shape.sizes[1]);
    }
    if (shape.name.ends_with(".attn.out.weight")) values = WidenHeads(values, model.width, model, false);
    theirs.Add(TheirName(shape.name), shape.sizes, std::move(values));
  }

  const std::unique_ptr<Upload> out = StoreOf(folder).Create(folder / "model.safetensors");
  Sha256 digest;
  WriteSafetensors(theirs.Views(), [&](std::string_view bytes) {
    out->Append(bytes);
    digest.Add(bytes);
  });
  WriteStored(folder / "config.json", TheirConfig(model, tokenizer).dump(2) + '\n');
  out->Commit();
  if (tokenizer == nullptr) {
    for (const char* stale : {"tokenizer.json", "tokenizer_config.json"})
      StoreOf(folder).Delete(folder / stale);
    return digest.Finish();
  }
  nlohmann::json settings{{"tokenizer_class", "PreTrainedTokenizerFast"},
                          {"model_max_length", model.context},
                          {"clean_up_tokenization_spaces", false},
                          {"model_input_names", {"input_ids", "attention_mask"}}};
  if (const std::optional<TokenId> end = tokenizer->EndOfText())
    settings["eos_token"] = tokenizer->Decode(std::array{*end});
  WriteStored(folder / "tokenizer.json", tokenizer->Json());
  WriteStored(folder / "tokenizer_config.json", settings.dump(2) + '\n');
  return digest.Finish();
}

}  // namespace swarmflow::training
