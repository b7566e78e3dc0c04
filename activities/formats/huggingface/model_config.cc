#include "activities/formats/huggingface/model_config.h"

#include <absl/strings/ascii.h>

#include "activities/storage/errors.h"
#include "activities/storage/store.h"
#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

using Theirs = nlohmann::json;

// A setting that is null has its default.
Theirs SettingOr(const Theirs& theirs, const char* key, const Theirs& otherwise) {
  return theirs.contains(key) && !theirs[key].is_null() ? theirs[key] : otherwise;
}

void ExpectSetting(const Theirs& theirs, const char* key, const std::vector<Theirs>& values) {
  if (const Theirs value = SettingOr(theirs, key, values.front()); !std::ranges::contains(values, value)) {
    throw InputError("{} is {}, and only {} can be trained here", key, Abbreviate(value.dump(), 60),
                     values.size() == 1 ? values.front().dump() : "one of " + Theirs(values).dump());
  }
}

// The defaults in these two are those of transformers' classes.
Theirs Gpt2Keys(const Theirs& theirs) {
  ExpectSetting(theirs, "activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  ExpectSetting(theirs, "layer_norm_epsilon", {1e-5});
  ExpectSetting(theirs, "scale_attn_weights", {true});
  ExpectSetting(theirs, "scale_attn_by_inverse_layer_idx", {false});
  ExpectSetting(theirs, "add_cross_attention", {false});
  const double width = SettingOr(theirs, "n_embd", 768);
  return {{"type", "gpt2"},
          {"layers", SettingOr(theirs, "n_layer", 12)},
          {"width", width},
          {"heads", SettingOr(theirs, "n_head", 12)},
          {"head_size", 0},
          {"widening", SettingOr(theirs, "n_inner", 4 * width).get<double>() / width},
          {"context", SettingOr(theirs, "n_positions", 1024)},
          {"vocab", SettingOr(theirs, "vocab_size", 50'257)},
          {"tie_embeddings", SettingOr(theirs, "tie_word_embeddings", true)}};
}

Theirs RopeKeys(const Theirs& theirs) {
  Theirs rope = SettingOr(theirs, "rope_scaling", SettingOr(theirs, "rope_parameters", Theirs::object()));
  rope["rope_type"] = SettingOr(rope, "rope_type", SettingOr(rope, "type", "default"));
  ExpectSetting(rope, "rope_type", {"default", "linear", "llama3"});
  for (const Theirs& each : {theirs, rope}) ExpectSetting(each, "partial_rotary_factor", {1});
  const RopeConfig plain;
  const bool llama3 = rope["rope_type"] == "llama3";
  return {{"rope_base", SettingOr(rope, "rope_theta", SettingOr(theirs, "rope_theta", plain.base))},
          {"rope_factor", rope["rope_type"] == "default" ? Theirs(plain.factor) : rope.at("factor")},
          {"rope_context", llama3 ? rope.at("original_max_position_embeddings") : Theirs(plain.context)},
          {"rope_low_factor", llama3 ? rope.at("low_freq_factor") : Theirs(plain.low_factor)},
          {"rope_high_factor", llama3 ? rope.at("high_freq_factor") : Theirs(plain.high_factor)}};
}

Theirs LlamaKeys(const Theirs& theirs) {
  const std::string type = theirs["model_type"];
  ExpectSetting(theirs, "hidden_act", {"silu", "swish"});
  if (type == "llama" || type == "qwen3") ExpectSetting(theirs, "attention_bias", {false});
  ExpectSetting(theirs, "mlp_bias", {false});
  ExpectSetting(theirs, "use_sliding_window", {false});
  for (const Theirs& each : SettingOr(theirs, "layer_types", Theirs::array()))
    ExpectSetting({{"layer_types", each}}, "layer_types", {"full_attention"});
  const Theirs& heads = theirs.at("num_attention_heads");
  const Theirs usual_kv_heads =
      theirs.contains("num_key_value_heads") || type == "llama" ? heads : Theirs(type == "mistral" ? 8 : 32);
  Theirs keys{{"type", "llama"},
              {"layers", theirs.at("num_hidden_layers")},
              {"width", theirs.at("hidden_size")},
              {"heads", heads},
              {"kv_heads", SettingOr(theirs, "num_key_value_heads", usual_kv_heads)},
              {"head_size", SettingOr(theirs, "head_dim", type == "qwen3" ? 128 : 0)},
              {"mlp_width", theirs.at("intermediate_size")},
              {"vocab", theirs.at("vocab_size")},
              {"context", std::min(SettingOr(theirs, "max_position_embeddings", 2048).get<double>(), 0x1p20)},
              {"norm_eps", SettingOr(theirs, "rms_norm_eps", 1e-6)},
              {"qkv_bias", type == "qwen2"},
              {"qk_norm", type == "qwen3"},
              {"sliding_window", type == "mistral" ? SettingOr(theirs, "sliding_window",
                                                               theirs.contains("sliding_window") ? 0 : 4096)
                                                   : Theirs(0)},
              {"tie_embeddings", SettingOr(theirs, "tie_word_embeddings", false)}};
  keys.update(RopeKeys(theirs));
  return keys;
}

nlohmann::ordered_json TheirGpt2(const ModelConfig& model) {
  return {{"model_type", "gpt2"},         {"architectures", {"GPT2LMHeadModel"}},
          {"n_positions", model.context}, {"n_embd", model.width},
          {"n_layer", model.layers},      {"n_head", model.heads},
          {"n_inner", model.MlpWidth()},  {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", 1e-5},   {"embd_pdrop", model.dropout},
          {"attn_pdrop", model.dropout},  {"resid_pdrop", model.dropout}};
}

nlohmann::ordered_json TheirLlama(const ModelConfig& model, const Theirs& source) {
  const bool slides = model.sliding_window > 0;
  if (std::ranges::count(std::array{model.qkv_bias, model.qk_norm, slides}, true) > 1)
    throw InputError(
        "no class of transformers has two of model.qkv_bias, qk_norm and sliding_window; use --format "
        "safetensors");
  const std::string family = model.qkv_bias                                               ? "Qwen2"
                             : model.qk_norm                                              ? "Qwen3"
                             : slides || SettingOr(source, "model_type", "") == "mistral" ? "Mistral"
                                                                                          : "Llama";
  nlohmann::ordered_json theirs{
      {"model_type", absl::AsciiStrToLower(family)},
      {"architectures", {family + "ForCausalLM"}},
      {"hidden_size", model.width},
      {"num_hidden_layers", model.layers},
      {"num_attention_heads", model.heads},
      {"num_key_value_heads", model.KeyValueHeads()},
      {"head_dim", model.HeadSize()},
      {"intermediate_size", model.MlpWidth()},
      {"hidden_act", "silu"},
      {"rms_norm_eps", model.norm_eps},
      {"attention_dropout", model.dropout},
      {"max_position_embeddings",
       std::max(model.context, SettingOr(source, "max_position_embeddings", 0).get<std::int64_t>())},
      {"rope_theta", model.rope.base}};
  if (family == "Mistral") theirs["sliding_window"] = slides ? Theirs(model.sliding_window) : Theirs();
  // The older form, which every reader takes.
  const RopeConfig& rope = model.rope;
  if (rope.factor != 1)
    theirs["rope_scaling"] = {{"rope_type", rope.context > 0 ? "llama3" : "linear"}, {"factor", rope.factor}};
  if (rope.factor != 1 && rope.context > 0) {
    theirs["rope_scaling"].update({{"original_max_position_embeddings", rope.context},
                                   {"low_freq_factor", rope.low_factor},
                                   {"high_freq_factor", rope.high_factor}});
  }
  return theirs;
}

}  // namespace

Pretrained ReadPretrained(const fs::path& folder, const ModelConfig& model) {
  const fs::path file = folder / "config.json";
  if (IsReadable(folder / "adapter_config.json") && !IsReadable(file))
    throw InputError(
        "{} holds an adapter, and not a whole model; merge it first, as `train export --format huggingface` "
        "does",
        folder.string());
  if (!StoreOf(file).SizeOf(file))
    throw InputError(
        "{} has no config.json; a model is a Hugging Face folder, hf://ORG/NAME, or a file from `train "
        "export`",
        folder.string());
  const std::string text = ReadStored(file);
  try {
    const Theirs theirs = ReadTypedJson(text);
    if (!theirs.contains("model_type")) throw InputError("it has no model_type");
    ExpectSetting(theirs, "model_type", {"gpt2", "llama", "mistral", "qwen2", "qwen3"});
    if (!SettingOr(theirs, "quantization_config", nullptr).is_null())
      throw InputError("it has a quantization_config; use the model that it was quantized from");
    Config config{.model = model};
    MergeConfig(config, {{"model", theirs["model_type"] == "gpt2" ? Gpt2Keys(theirs) : LlamaKeys(theirs)}});
    const bool narrow = SettingOr(theirs, "dtype", SettingOr(theirs, "torch_dtype", "")) == "bfloat16";
    return {config.model, narrow ? Precision::kBfloat16 : Precision::kFloat32};
  } catch (const std::exception& error) {
    throw InputError("{} is not that of a usable model: {}", file.string(), error.what());
  }
}

std::optional<std::string> UsualEndOfText(const Tokenizer& tokenizer) {
  for (const char* token : {"<|endoftext|>", "<|end_of_text|>", "</s>"}) {
    if (tokenizer.IdOf(token)) return token;
  }
  return std::nullopt;
}

nlohmann::ordered_json TheirConfig(const ModelConfig& model, const Tokenizer* tokenizer) {
  const auto companion = [&](const std::string& name) {
    const bool has = tokenizer != nullptr && tokenizer->Companions().contains(name);
    const Theirs file =
        has ? Theirs::parse(tokenizer->Companions().at(name), nullptr, /*allow_exceptions=*/false) : Theirs();
    return file.is_object() ? file : Theirs::object();
  };
  const Theirs source = companion("config.json");
  nlohmann::ordered_json theirs = model.IsLlama() ? TheirLlama(model, source) : TheirGpt2(model);
  theirs.update({{"vocab_size", model.vocab}, {"tie_word_embeddings", model.Tied()}, {"dtype", "float32"}});
  Theirs end;
  if (tokenizer != nullptr) {
    const Theirs named =
        SettingOr(companion("tokenizer_config.json"), "eos_token", UsualEndOfText(*tokenizer).value_or(""));
    const Theirs token = named.is_object() ? SettingOr(named, "content", "") : named;
    const std::string text = token.is_string() ? token.get<std::string>() : "";
    if (const auto id = text.empty() ? std::nullopt : tokenizer->IdOf(text)) end = *id;
  }
  theirs["bos_token_id"] = source.value("bos_token_id", end);
  theirs["eos_token_id"] = SettingOr(source, "eos_token_id", end);
  if (source.contains("pad_token_id")) theirs["pad_token_id"] = source["pad_token_id"];
  return theirs;
}

}  // namespace swarmflow::training
