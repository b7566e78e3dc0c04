#include "training_sdk/config_json.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <cmath>
#include <format>
#include <functional>
#include <ranges>

#include <nlohmann/json.hpp>

#include "common/json.h"
#include "common/text.h"

namespace swarmflow::training {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxOptions = 64;

bool IsPlainName(std::string_view name) {
  return !name.empty() && name.size() <= 40 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string_view::npos;
}

// With what the model's type decides written out.
Config Settled(Config config) {
  ModelConfig& model = config.model;
  model.head_size = model.HeadSize();
  model.tie_embeddings = model.Tied();
  if (!model.Inverts()) model.backward = BackwardMode::kStored;
  return config;
}

// One key, bound to its field in a Config.
struct Key {
  std::string name;
  std::function<void(const Json&)> set;
  std::function<Json()> get;
  bool is_text = false;
};

[[noreturn]] void RefuseValue(std::string_view key, const Json& value, std::string_view wanted) {
  throw ConfigError(std::format("{} is {}, and must be {}", key,
                                Abbreviate(value.dump(-1, ' ', false, Json::error_handler_t::replace), 60),
                                wanted));
}

Key Whole(const char* name, std::int64_t& field, std::int64_t least, std::int64_t most) {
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

Key Real(const char* name, double& field, Range range) {
  const auto set = [=, &field](const Json& value) {
    if (!InRange(value, range)) RefuseValue(name, value, range.words);
    field = value.get<double>();
  };
  return {name, set, [&field] { return Json(field); }};
}

Key Betas(const char* name, std::array<double, 2>& field) {
  const auto set = [=, &field](const Json& value) {
    if (!value.is_array() || value.size() != 2 || !InRange(value[0], kFraction) ||
        !InRange(value[1], kFraction)) {
      RefuseValue(name, value, "two numbers from 0 up to 1, such as [0.9, 0.99]");
    }
    value.get_to(field);
  };
  return {name, set, [&field] { return Json(field); }};
}

Key Path(const char* name, std::string& field) {
  const auto set = [=, &field](const Json& value) {
    if (!value.is_string() && !value.is_null()) RefuseValue(name, value, "a path, in quotes");
    field = value.is_null() ? "" : value.get<std::string>();
    if (field.contains('\0') || field.size() > 4096 || ValidUtf8(field) != field)
      RefuseValue(name, value, "a path, in UTF-8");
  };
  return {name, set, [&field] { return Json(field); }, true};
}

Key Text(const char* name, std::string& field) {
  const auto set = [=, &field](const Json& value) {
    field = value.is_string() ? value.get<std::string>() : "";
    if (field.empty() || field.size() > 256 || ValidUtf8(field) != field)
      RefuseValue(name, value, "a name, in quotes");
  };
  return {name, set, [&field] { return Json(field); }, true};
}

Key Flag(const char* name, auto& field) {
  const auto set = [=, &field](const Json& value) {
    const std::string word =
        value.is_string() ? absl::AsciiStrToLower(value.get<std::string>()) : value.dump();
    if (word != "true" && word != "false") RefuseValue(name, value, "true or false");
    field = word == "true";
  };
  return {name, set, [&field] { return Json(field == true); }};  // NOLINT(readability-simplify-boolean-expr)
}

Key TokenizerKey(const char* name, std::string& field) {
  Key key = Path(name, field);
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

Key ModelType(const char* name, std::string& field) {
  const auto set = [=, &field](const Json& value) {
    const std::string given =
        value.is_string() ? absl::AsciiStrToLower(absl::StripAsciiWhitespace(value.get<std::string>())) : "";
    const bool custom = given.starts_with("custom:") && IsPlainName(given.substr(7));
    if (!custom && given != "reversible" && given != "gpt2") {
      RefuseValue(name, value,
                  std::format("reversible, gpt2, or custom:NAME for a model of your own; did you mean {}?",
                              Nearest(given, {"reversible", "gpt2", "custom:" + Abbreviate(given, 40)})));
    }
    field = given;
  };
  return {name, set, [&field] { return Json(field); }, true};
}

Key Options(const char* name, std::map<std::string, double>& field) {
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
Key Choice(const char* name, Enum& field, const std::vector<std::string>& choices) {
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

std::vector<Key> KeysOf(Config& config) {
  constexpr std::int64_t kMany = 1'000'000'000;
  const std::vector<std::string> wire_formats = {"float32", "float16", "bfloat16", "uint16", "uint8"};
  ModelConfig& model = config.model;
  OptimizerConfig& optimizer = config.optimizer;
  return {
      Path("data.path", config.data.path),
      Real("data.validation_fraction", config.data.validation_fraction, kFraction),
      Path("data.validation_path", config.data.validation_path),
      Choice("data.format", config.data.format, {"auto", "text", "jsonl", "tokens"}),
      Text("data.field", config.data.field),
      TokenizerKey("data.tokenizer", config.data.tokenizer),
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
      Choice("model.backward", model.backward, {"invert", "stored"}),
      Path("model.init_weights", model.init_weights),
      Flag("model.bias", model.bias),
      Real("model.dropout", model.dropout, kFraction),
      Flag("model.tie_embeddings", model.tie_embeddings),
      Options("model.options", model.options),
      Whole("batch.microbatches", config.batch.microbatches, 1, 4096),
      Whole("batch.microbatch_size", config.batch.microbatch_size, 1, 65'536),
      Real("optimizer.lr", optimizer.lr, kNotNegative),
      Betas("optimizer.betas", optimizer.betas),
      Real("optimizer.eps", optimizer.eps, kPositive),
      Real("optimizer.weight_decay", optimizer.weight_decay, kNotNegative),
      Whole("optimizer.warmup_steps", optimizer.warmup_steps, 0, kMany),
      Choice("optimizer.schedule", optimizer.schedule, {"constant", "cosine"}),
      Real("optimizer.min_lr", optimizer.min_lr, kNotNegative),
      Real("optimizer.clip", optimizer.clip, kNotNegative),
      Choice("optimizer.clip_scope", optimizer.clip_scope, {"global", "layer"}),
      Choice("wire.activations", config.wire.activations, wire_formats),
      Choice("wire.reconstructed", config.wire.reconstructed, wire_formats),
      Choice("wire.gradients", config.wire.gradients, wire_formats),
      Real("wire.loss_scale", config.wire.loss_scale, kPositive),
      Path("checkpoint.dir", config.checkpoint.dir),
      Whole("checkpoint.every_steps", config.checkpoint.every_steps, 0, kMany),
      Real("checkpoint.every_minutes", config.checkpoint.every_minutes, kNotNegative),
      Whole("checkpoint.keep", config.checkpoint.keep, 1, 1000),
      Flag("checkpoint.keep_best", config.checkpoint.keep_best),
      Whole("placement.replicas", config.placement.replicas, 1, 8),
      Whole("placement.stall_seconds", config.placement.stall_seconds, 1, kMany),
      Whole("placement.wait_seconds", config.placement.wait_seconds, 0, kMany),
      Choice("placement.balance", config.placement.balance, {"measured", "even"}),
      Whole("threads", config.threads, 1, 256),
      Choice("precision", config.precision, {"float32", "bfloat16"}),
      Whole("steps", config.steps, 1, kMany),
      // The most that every reader of JSON keeps exactly.
      Whole("seed", config.seed, 0, (std::int64_t{1} << 53) - 1),
  };
}

// The first key in the section, or the end.
auto FindSection(const std::vector<Key>& keys, const std::string& name) {
  return std::ranges::find_if(keys, [&](const Key& key) { return key.name.starts_with(name + '.'); });
}

const Key& FindKey(const std::vector<Key>& keys, std::string_view given) {
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
  if (const auto found = std::ranges::find(keys, name, &Key::name); found != keys.end()) return *found;
  if (const auto section = FindSection(keys, name); section != keys.end()) {
    throw ConfigError(std::format("{} is a section, which holds keys such as {}", name, section->name));
  }
  // The right key in the wrong section is nearer than any spelling.
  const std::string leaf = name.substr(name.rfind('.') + 1);
  std::vector<std::string> all;
  std::vector<std::string> same_leaf;
  for (const Key& key : keys) {
    all.push_back(key.name);
    if (key.name == leaf || key.name.ends_with('.' + leaf)) same_leaf.push_back(key.name);
  }
  throw ConfigError(std::format(
      "there is no key {}; did you mean {}?", Abbreviate(given, 80),
      leaf == "learning_rate" ? "optimizer.lr" : Nearest(name, same_leaf.empty() ? all : same_leaf)));
}

void ValidateModel(const ModelConfig& model) {
  if (!model.IsCustom() && !model.options.empty())
    RefuseValue("model.options", model.options, "left out, since only a custom model has options");
  if (model.IsReversible()) {
    if (model.width % 2 != 0)
      RefuseValue("model.width", model.width, "even, because a reversible layer splits it in two");
    if (!model.bias) RefuseValue("model.bias", false, "true, unless model.type is gpt2");
    if (model.dropout > 0) RefuseValue("model.dropout", model.dropout, "0, unless model.type is gpt2");
    if (model.Tied()) RefuseValue("model.tie_embeddings", true, "false, unless model.type is gpt2");
    return;
  }
  if (model.head_size == 0 && model.width % model.heads != 0)
    RefuseValue("model.width", model.width,
                std::format("a multiple of model.heads, which is {}", model.heads));
  if (!model.IsCustom() && model.norm != Norm::kPre) RefuseValue("model.norm", "none", "pre in gpt2");
}

}  // namespace

void MergeConfig(Config& config, const Json& json) {
  if (!json.is_object()) RefuseValue("the configuration", json, "a JSON object");
  const std::vector<Key> keys = KeysOf(config);
  std::vector<const Key*> given;
  const auto set = [&](const std::string& name, const Json& value) {
    const Key& key = FindKey(keys, name);
    if (std::ranges::contains(given, &key))
      throw ConfigError(std::format("{} is given twice; remove one", key.name));
    given.push_back(&key);
    key.set(value);
  };
  for (const auto& [name, value] : json.items()) {
    if (!value.is_object() || std::ranges::contains(keys, absl::AsciiStrToLower(name), &Key::name)) {
      set(name, value);
      continue;
    }
    if (value.empty() && FindSection(keys, absl::AsciiStrToLower(name)) == keys.end()) set(name, value);
    for (const auto& [inner, inner_value] : value.items()) set(name + '.' + inner, inner_value);
  }
}

std::string SetConfigKey(Config& config, std::string_view key, std::string_view text) {
  const std::vector<Key> keys = KeysOf(config);
  if (const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(key));
      name.starts_with("model.options.")) {
    Json options = config.model.options;
    const Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    options[name.substr(std::string_view("model.options.").size())] =
        number.is_number() ? number : Json(text);
    FindKey(keys, "model.options").set(options);
    return name;
  }
  const Key& found = FindKey(keys, key);
  Json value = text;
  try {
    if (!found.is_text || text.starts_with('"'))
      value = ReadJson(text.starts_with('.') ? "0" + std::string(text) : text);
  } catch (const std::invalid_argument&) {
    value = text;  // The key's own check says what it wants.
  }
  found.set(value);
  return found.name;
}

void ValidateConfig(const Config& config) {
  if (config.data.path.empty())
    throw ConfigError("data.path is not set; name a text file there, or with --data");
  ValidateModel(config.model);
  if (config.checkpoint.keep_best && config.data.validation_fraction == 0 &&
      config.data.validation_path.empty())
    throw ConfigError(
        "checkpoint.keep_best needs validation; set data.validation_fraction or data.validation_path");
  if (config.optimizer.schedule == Schedule::kCosine && config.optimizer.min_lr > config.optimizer.lr) {
    RefuseValue("optimizer.min_lr", config.optimizer.min_lr, "at most optimizer.lr");
  }
}

Config ParseConfig(const Json& json) {
  Config config;
  MergeConfig(config, json);
  ValidateConfig(config);
  return config;
}

Json ConfigToJson(const Config& config) {
  Config copy = Settled(config);
  Json json;
  for (const Key& key : KeysOf(copy))
    json[Json::json_pointer('/' + absl::StrReplaceAll(key.name, {{".", "/"}}))] = key.get();
  if (config.checkpoint.keep == 0) json["checkpoint"].erase("keep");
  return json;
}

std::vector<std::string> ConfigDifferences(const Config& there, const Config& here) {
  Config left = Settled(there);
  Config right = Settled(here);
  // A run of release 0.1 does not record whether the key was set.
  for (Config* each : {&left, &right}) each->checkpoint.keep = each->checkpoint.NewestKept();
  std::vector<std::string> differences;
  for (const auto& [old_key, new_key] : std::views::zip(KeysOf(left), KeysOf(right))) {
    if (old_key.get() == new_key.get()) continue;
    differences.push_back(
        std::format("{} is {} there and {} here", old_key.name, old_key.get().dump(), new_key.get().dump()));
  }
  return differences;
}

const std::vector<std::string>& SettableKeys() {
  static const std::vector<std::string> keys = {
      "optimizer.lr",       "optimizer.clip",         "wire.loss_scale",         "steps",
      "placement.replicas", "checkpoint.every_steps", "checkpoint.every_minutes"};
  return keys;
}

std::string ConfigValue(const Config& config, std::string_view key) {
  return ConfigToJson(config)
      .at(nlohmann::json::json_pointer('/' + absl::StrReplaceAll(key, {{".", "/"}})))
      .dump();
}

}  // namespace swarmflow::training
