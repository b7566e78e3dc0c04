#include "training_sdk/config_keys.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <cmath>
#include <format>

#include "common/text.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxOptions = 64;

bool IsPlainName(std::string_view name) {
  return !name.empty() && name.size() <= 40 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos;
}

ConfigKey Whole(const char* name, std::int64_t& field, std::int64_t least, std::int64_t most) {
  const auto set = [=, &field](const Json& value) {
    const double number = value.is_number() ? value.get<double>() : NAN;
    if (number != std::floor(number) || number < static_cast<double>(least) ||
        number > static_cast<double>(most)) {
      RefuseValue(
          name, value,
          least == most ? std::to_string(least) : std::format("a whole number from {} to {}", least, most));
    }
    field = value.get<std::int64_t>();
  };
  return {name, set, [&field] { return Json(field); }};
}

struct Range {
  bool (*holds)(double);
  std::string_view words;
};
constexpr Range kPositive{[](double x) { return x >= 1e-30 && x <= 1e30; }, "a number above 0"};
constexpr Range kNotNegative{[](double x) { return x >= 0 && x <= 1e30; }, "a number, 0 or more"};
constexpr Range kFraction{[](double x) { return x >= 0 && x < 1; },
                          "a number from 0 up to, but not including, 1"};

bool InRange(const Json& value, Range range) { return value.is_number() && range.holds(value.get<double>()); }

ConfigKey Real(const char* name, double& field, Range range) {
  const auto set = [=, &field](const Json& value) {
    if (!InRange(value, range)) RefuseValue(name, value, range.words);
    field = value.get<double>();
  };
  return {name, set, [&field] { return Json(field); }};
}

ConfigKey Betas(const char* name, std::array<double, 2>& field) {
  const auto set = [=, &field](const Json& value) {
    if (!value.is_array() || value.size() != 2 || !InRange(value[0], kFraction) ||
        !InRange(value[1], kFraction)) {
      RefuseValue(name, value, "two numbers from 0 up to 1, such as [0.9, 0.99]");
    }
    value.get_to(field);
  };
  return {name, set, [&field] { return Json(field); }};
}

ConfigKey Path(const char* name, std::string& field) {
  const auto set = [=, &field](const Json& value) {
    if (!value.is_string() && !value.is_null()) RefuseValue(name, value, "a path, in quotes");
    field = value.is_null() ? "" : value.get<std::string>();
    if (field.contains('\0') || field.size() > 4096 || ValidUtf8(field) != field)
      RefuseValue(name, value, "a path, in UTF-8");
  };
  return {name, set, [&field] { return Json(field); }, true};
}

ConfigKey Text(const char* name, std::string& field) {
  const auto set = [=, &field](const Json& value) {
    field = value.is_string() ? value.get<std::string>() : "";
    if (field.empty() || field.size() > 256 || ValidUtf8(field) != field)
      RefuseValue(name, value, "a name, in quotes");
  };
  return {name, set, [&field] { return Json(field); }, true};
}

ConfigKey Flag(const char* name, auto& field) {
  const auto set = [=, &field](const Json& value) {
    const std::string word =
        value.is_string() ? absl::AsciiStrToLower(value.get<std::string>()) : value.dump();
    if (word != "true" && word != "false") RefuseValue(name, value, "true or false");
    field = word == "true";
  };
  return {name, set, [&field] { return Json(field == true); }};  // NOLINT(readability-simplify-boolean-expr)
}

ConfigKey TokenizerKey(const char* name, std::string& field) {
  ConfigKey key = Path(name, field);
  key.set = [name, &field, set_path = key.set](const Json& value) {
    if (value.is_string()) set_path(value);
    if (!value.is_string() || field.empty())
      RefuseValue(name, value, "byte, char or the path of a tokenizer.json");
    const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(field));
    if (word == "byte" || word == "bytes") field = "byte";
    if (word == "char" || word == "chars" || word == "character" || word == "characters") field = "char";
  };
  return key;
}

ConfigKey ModelType(const char* name, std::string& field) {
  const auto set = [=, &field](const Json& value) {
    const std::string given =
        value.is_string() ? absl::AsciiStrToLower(absl::StripAsciiWhitespace(value.get<std::string>())) : "";
    const bool custom = given.starts_with("custom:") && IsPlainName(given.substr(7));
    if (!custom && given != "reversible" && given != "gpt2" && given != "llama") {
      RefuseValue(
          name, value,
          std::format("reversible, gpt2, llama, or custom:NAME for a model of your own; did you mean {}?",
                      Nearest(given, {"reversible", "gpt2", "llama", "custom:" + Abbreviate(given, 40)})));
    }
    field = given;
  };
  return {name, set, [&field] { return Json(field); }, true};
}

ConfigKey Options(const char* name, std::map<std::string, double>& field) {
  const auto set = [=, &field](const Json& value) {
    const auto is_option = [](const auto& item) {
      return IsPlainName(item.key()) && item.value().is_number();
    };
    bool fits = value.is_object() && value.size() <= kMaxOptions;
    for (const auto& item : value.items()) fits = fits && is_option(item);
    if (!fits)
      RefuseValue(name, value, R"(up to 64 numbers with names in lower case, such as {"kv_heads": 2})");
    value.get_to(field);
  };
  return {name, set, [&field] { return Json(field); }};
}

// `choices` are in the order of the enum's values.
template <class Enum>
ConfigKey Choice(const char* name, Enum& field, const std::vector<std::string>& choices) {
  const auto set = [=, &field](const Json& value) {
    const std::string given =
        value.is_string() ? absl::AsciiStrToLower(absl::StripAsciiWhitespace(value.get<std::string>())) : "";
    const auto found = std::ranges::find(choices, given);
    if (found == choices.end()) {
      RefuseValue(name, value,
                  choices.size() == 1 ? choices.front()
                  : given.empty() ? "one of " + absl::StrJoin(choices, ", ")
                                  : std::format("one of {}; did you mean {}?", absl::StrJoin(choices, ", "),
                                                Nearest(given, choices)));
    }
    field = static_cast<Enum>(found - choices.begin());
  };
  return {name, set, [=, &field] { return Json(choices.at(std::to_underlying(field))); }, true};
}

// Takes a list, or text with commas.
ConfigKey Names(const char* name, std::vector<std::string>& field,
                std::string (*normalize)(std::string_view)) {
  const auto set = [=, &field](const Json& value) {
    Json items = value.is_string() ? Json(std::vector<std::string>(absl::StrSplit(
                                         value.get<std::string>(), ',', absl::SkipWhitespace())))
                                   : value;
    const auto is_name = [](const Json& item) {
      const std::string text = item.is_string() ? item.get<std::string>() : "";
      return !text.empty() && text.size() <= 256 && ValidUtf8(text) == text;
    };
    if (!items.is_array() || items.size() > kMaxOptions || !std::ranges::all_of(items, is_name))
      RefuseValue(name, value, "a list of up to 64 names, or names with commas between");
    field.clear();
    for (const Json& item : items) {
      const std::string each = normalize(absl::StripAsciiWhitespace(item.get_ref<const std::string&>()));
      if (!each.empty() && !std::ranges::contains(field, each)) field.push_back(each);
    }
  };
  return {name, set, [&field] { return Json(field); }};
}

std::string AsGiven(std::string_view text) { return std::string(text); }

// PEFT's names for a map mean the same as ours.
std::string MapName(std::string_view text) {
  static const std::map<std::string, std::string> ours = {{"q_proj", "attn.query"},
                                                          {"k_proj", "attn.key"},
                                                          {"v_proj", "attn.value"},
                                                          {"o_proj", "attn.out"},
                                                          {"gate_proj", "mlp.gate"},
                                                          {"up_proj", "mlp.up"},
                                                          {"down_proj", "mlp.down"},
                                                          {"c_attn", "attn.qkv"},
                                                          {"attn.c_proj", "attn.out"},
                                                          {"c_fc", "mlp.up"},
                                                          {"mlp.c_proj", "mlp.down"},
                                                          {"all-linear", ""},
                                                          {"all", ""}};
  const std::string name = absl::AsciiStrToLower(text);
  return ours.contains(name) ? ours.at(name) : name;
}

ConfigKey UsedIf(bool in_use, ConfigKey key) {
  key.in_use = in_use;
  return key;
}

}  // namespace

void RefuseValue(std::string_view key, const Json& value, std::string_view wanted) {
  throw ConfigError(std::format("{} is {}, and must be {}", key,
                                Abbreviate(value.dump(-1, ' ', false, Json::error_handler_t::replace), 60),
                                wanted));
}

std::vector<ConfigKey> KeysOf(Config& config) {
  constexpr std::int64_t kMany = 1'000'000'000;
  const std::vector<std::string> wire_formats = {"float32", "float16", "bfloat16", "uint16", "uint8"};
  ModelConfig& model = config.model;
  OptimizerConfig& optimizer = config.optimizer;
  LoraConfig& lora = config.lora;
  IslandsConfig& islands = config.islands;
  const bool llama = model.IsLlama();
  return {
      Path("data.path", config.data.path),
      Real("data.validation_fraction", config.data.validation_fraction, kFraction),
      Path("data.validation_path", config.data.validation_path),
      Choice("data.format", config.data.format, {"auto", "text", "jsonl", "tokens", "csv", "parquet"}),
      Text("data.field", config.data.field),
      TokenizerKey("data.tokenizer", config.data.tokenizer),
      UsedIf(!config.data.exclude.empty(), Names("data.exclude", config.data.exclude, AsGiven)),
      UsedIf(config.data.loss_on != LossOn::kAnswers,
             Choice("data.loss_on", config.data.loss_on, {"answers", "all"})),
      UsedIf(config.data.packing.has_value(), Flag("data.packing", config.data.packing)),
      Whole("eval.every_steps", config.eval.every_steps, 0, kMany),
      Whole("eval.max_tokens", config.eval.max_tokens, 1, kMany),
      ModelType("model.type", model.type),
      Whole("model.layers", model.layers, 1, 256),
      Whole("model.width", model.width, 2, 65'536),
      Whole("model.heads", model.heads, 1, 1024),
      Whole("model.head_size", model.head_size, 0, 65'536),
      Whole("model.widening", model.widening, 1, 64),
      Whole("model.context", model.context, 1, 1 << 20),
      Whole("model.vocab", model.vocab, 2, 1 << 20),
      Choice("model.norm", model.norm, {"pre", "none"}),
      Choice("model.backward", model.backward, {"invert", "stored", "recompute"}),
      Path("model.init_weights", model.init_weights),
      Flag("model.bias", model.bias),
      Real("model.dropout", model.dropout, kFraction),
      Flag("model.tie_embeddings", model.tie_embeddings),
      Options("model.options", model.options),
      UsedIf(llama, Whole("model.kv_heads", model.kv_heads, 0, 1024)),
      UsedIf(llama, Whole("model.mlp_width", model.mlp_width, 0, 1 << 22)),
      UsedIf(llama, Real("model.norm_eps", model.norm_eps, kPositive)),
      UsedIf(llama, Flag("model.qkv_bias", model.qkv_bias)),
      UsedIf(llama, Flag("model.qk_norm", model.qk_norm)),
      UsedIf(llama, Whole("model.sliding_window", model.sliding_window, 0, kMany)),
      UsedIf(llama, Real("model.rope_base", model.rope.base, kPositive)),
      UsedIf(llama, Real("model.rope_factor", model.rope.factor, kPositive)),
      UsedIf(llama, Whole("model.rope_context", model.rope.context, 0, kMany)),
      UsedIf(llama, Real("model.rope_low_factor", model.rope.low_factor, kPositive)),
      UsedIf(llama, Real("model.rope_high_factor", model.rope.high_factor, kPositive)),
      UsedIf(lora.On(), Whole("lora.rank", lora.rank, 0, 4096)),
      UsedIf(lora.On(), Real("lora.alpha", lora.alpha, kNotNegative)),
      UsedIf(lora.On(), Real("lora.dropout", lora.dropout, kFraction)),
      UsedIf(lora.On(), Names("lora.targets", lora.targets, MapName)),
      UsedIf(lora.On(), Choice("lora.base_precision", lora.base_precision, {"float32", "bfloat16"})),
      Whole("batch.microbatches", config.batch.microbatches, 1, 4096),
      Whole("batch.microbatch_size", config.batch.microbatch_size, 1, 65'536),
      UsedIf(config.batch.lanes != BatchConfig().lanes,
             Whole("batch.lanes", config.batch.lanes, 1, kMaxLanes)),
      Real("optimizer.lr", optimizer.lr, kNotNegative),
      Betas("optimizer.betas", optimizer.betas),
      Real("optimizer.eps", optimizer.eps, kPositive),
      Real("optimizer.weight_decay", optimizer.weight_decay, kNotNegative),
      Whole("optimizer.warmup_steps", optimizer.warmup_steps, 0, kMany),
      Choice("optimizer.schedule", optimizer.schedule, {"constant", "cosine", "linear"}),
      Real("optimizer.min_lr", optimizer.min_lr, kNotNegative),
      Real("optimizer.clip", optimizer.clip, kNotNegative),
      Choice("optimizer.clip_scope", optimizer.clip_scope, {"global", "layer"}),
      UsedIf(optimizer.start_step > 0, Whole("optimizer.start_step", optimizer.start_step, 0, kMany)),
      UsedIf(optimizer.ramp_lr > 0, Whole("optimizer.ramp_step", optimizer.ramp_step, 0, kMany)),
      UsedIf(optimizer.ramp_lr > 0, Real("optimizer.ramp_lr", optimizer.ramp_lr, kNotNegative)),
      Choice("wire.activations", config.wire.activations, wire_formats),
      Choice("wire.reconstructed", config.wire.reconstructed, wire_formats),
      Choice("wire.gradients", config.wire.gradients, wire_formats),
      Real("wire.loss_scale", config.wire.loss_scale, kPositive),
      Path("checkpoint.dir", config.checkpoint.dir),
      Whole("checkpoint.every_steps", config.checkpoint.every_steps, 0, kMany),
      Real("checkpoint.every_minutes", config.checkpoint.every_minutes, kNotNegative),
      UsedIf(config.checkpoint.keep > 0, Whole("checkpoint.keep", config.checkpoint.keep, 1, 1000)),
      Flag("checkpoint.keep_best", config.checkpoint.keep_best),
      Whole("placement.replicas", config.placement.replicas, 1, kMaxLanes),
      Whole("placement.stall_seconds", config.placement.stall_seconds, 1, kMany),
      Whole("placement.wait_seconds", config.placement.wait_seconds, 0, kMany),
      Choice("placement.balance", config.placement.balance, {"measured", "even"}),
      UsedIf(config.placement.arithmetic != Arithmetic::kExact,
             Choice("placement.arithmetic", config.placement.arithmetic, {"exact", "any"})),
      UsedIf(islands.On(), Whole("islands.count", islands.count, 1, 32)),
      UsedIf(islands.On(), Whole("islands.sync_every", islands.sync_every, 1, kMany)),
      UsedIf(islands.On(), Whole("islands.fragments", islands.fragments, 1, 258)),
      UsedIf(islands.On(), Whole("islands.delay", islands.delay, 1, 100)),
      UsedIf(islands.On(), Real("islands.outer_lr", islands.outer_lr, kPositive)),
      UsedIf(islands.On(), Real("islands.outer_momentum", islands.outer_momentum, kFraction)),
      UsedIf(islands.On(), Choice("islands.wire", islands.wire, {"float32", "int8", "int4"})),
      Whole("threads", config.threads, 1, 256),
      Choice("precision", config.precision, {"float32", "bfloat16"}),
      Whole("steps", config.steps, 1, kMany),
      UsedIf(config.epochs > 0, Whole("epochs", config.epochs, 1, 1'000'000)),
      // The most that every reader of JSON keeps exactly.
      Whole("seed", config.seed, 0, (std::int64_t{1} << 53) - 1),
  };
}

std::vector<std::string> AdaptableMaps(const ModelConfig& model) {
  if (model.IsLlama())
    return {"attn.query", "attn.key", "attn.value", "attn.out", "mlp.gate", "mlp.up", "mlp.down"};
  if (model.type == "gpt2") return {"attn.qkv", "attn.out", "mlp.up", "mlp.down"};
  return {};
}

}  // namespace swarmflow::training
