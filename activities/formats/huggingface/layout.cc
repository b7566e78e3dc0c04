#include "activities/formats/huggingface/layout.h"

#include <absl/strings/str_split.h>
#include <cmath>

#include "activities/data/token_file.h"

namespace swarmflow::training {
namespace {

float FromHalf(std::uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10) & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? INFINITY
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

}  // namespace

std::vector<ParameterShape> StoredShapes(const ModelConfig& model) {
  const bool llama = model.IsLlama();
  const std::int64_t width = model.width;
  const std::int64_t inner = model.heads * model.HeadSize();
  const std::int64_t shared = model.KeyValueHeads() * model.HeadSize();
  std::vector<ParameterShape> shapes = {{"embed.token", {model.vocab, width}}};
  if (!llama) shapes.push_back({"embed.position", {model.context, width}});
  const auto add = [&](const std::string& name, const std::vector<std::int64_t>& sizes, bool bias = false) {
    shapes.push_back({name + ".weight", sizes});
    if (bias || !llama) shapes.push_back({name + ".bias", {sizes.front()}});
  };
  for (int layer = 1; layer <= model.layers; ++layer) {
    const std::string name = LayerName(model, layer);
    add(name + ".attn.norm", {width});
    if (llama) {
      add(name + ".attn.query", {inner, width}, model.qkv_bias);
      add(name + ".attn.key", {shared, width}, model.qkv_bias);
      add(name + ".attn.value", {shared, width}, model.qkv_bias);
      if (model.qk_norm) add(name + ".attn.query_norm", {model.HeadSize()});
      if (model.qk_norm) add(name + ".attn.key_norm", {model.HeadSize()});
    } else {
      add(name + ".attn.qkv", {3 * inner, width});
    }
    add(name + ".attn.out", {width, inner});
    add(name + ".mlp.norm", {width});
    if (llama) add(name + ".mlp.gate", {model.MlpWidth(), width});
    add(name + ".mlp.up", {model.MlpWidth(), width});
    add(name + ".mlp.down", {width, model.MlpWidth()});
  }
  add("head.norm", {width});
  if (!model.Tied()) shapes.push_back({"head.out.weight", {model.vocab, width}});
  return shapes;
}

std::string TheirName(const ModelConfig& model, const std::string& ours) {
  using Names = std::map<std::string, std::string>;
  static const Names gpt2 = {{"embed.token", "transformer.wte.weight"},
                             {"embed.position", "transformer.wpe.weight"},
                             {"head.norm", "transformer.ln_f"},
                             {"head.out", "lm_head"},
                             {"layers", "transformer.h"},
                             {"attn.norm", "ln_1"},
                             {"attn.qkv", "attn.c_attn"},
                             {"attn.out", "attn.c_proj"},
                             {"mlp.norm", "ln_2"},
                             {"mlp.up", "mlp.c_fc"},
                             {"mlp.down", "mlp.c_proj"}};
  static const Names llama = {{"embed.token", "model.embed_tokens.weight"},
                              {"head.norm", "model.norm"},
                              {"head.out", "lm_head"},
                              {"layers", "model.layers"},
                              {"attn.norm", "input_layernorm"},
                              {"attn.query", "self_attn.q_proj"},
                              {"attn.key", "self_attn.k_proj"},
                              {"attn.value", "self_attn.v_proj"},
                              {"attn.query_norm", "self_attn.q_norm"},
                              {"attn.key_norm", "self_attn.k_norm"},
                              {"attn.out", "self_attn.o_proj"},
                              {"mlp.norm", "post_attention_layernorm"},
                              {"mlp.gate", "mlp.gate_proj"},
                              {"mlp.up", "mlp.up_proj"},
                              {"mlp.down", "mlp.down_proj"}};
  const Names& theirs = model.IsLlama() ? llama : gpt2;
  const std::vector<std::string> words = absl::StrSplit(ours, '.');
  const std::size_t part = words[0] == "layers" ? 2 : 0;
  return (part > 0 ? std::format("{}.{}.", theirs.at("layers"), words[1]) : "") +
         theirs.at(words[part] + '.' + words[part + 1]) + (words.size() > part + 2 ? '.' + words.back() : "");
}

bool IsTransposed(const ModelConfig& model, const ParameterShape& shape) {
  return !model.IsLlama() && shape.name.starts_with("layers.") && shape.sizes.size() == 2;
}

Floats Transposed(const Floats& values, std::int64_t rows) {
  const std::int64_t columns = std::ssize(values) / rows;
  Floats result(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    result[(i % columns * rows) + (i / columns)] = values[i];
  return result;
}

Floats FloatsOf(std::string_view bytes, const std::string& type) {
  Floats values(bytes.size() / (type == "F32" ? 4 : 2));
  if (type == "F32") std::memcpy(values.data(), bytes.data(), sizeof(float) * values.size());
  const bool half = type == "F16";
  const std::int64_t narrow_count = type == "F32" ? 0 : std::ssize(values);
  for (std::int64_t i = 0; i < narrow_count; ++i)
    values[i] = half ? FromHalf(IdAt(bytes, i, 2))
                     : std::bit_cast<float>(static_cast<std::uint32_t>(IdAt(bytes, i, 2) << 16));
  return values;
}

std::string BytesOfFloats(const Floats& values, bool bfloat16) {
  if (!bfloat16) return {reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size()};
  std::string bytes(2 * values.size(), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(values[i]);
    const auto rounded = static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
    std::memcpy(&bytes[2 * i], &rounded, 2);
  }
  return bytes;
}

}  // namespace swarmflow::training
