#include "training_sdk/config_json.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <format>
#include <ranges>

#include <nlohmann/json.hpp>

#include "common/json.h"
#include "common/text.h"
#include "training_sdk/config_keys.h"

namespace swarmflow::training {
namespace {

using Json = nlohmann::json;

// With what the model's type decides written out.
Config Settled(Config config) {
  ModelConfig& model = config.model;
  model.head_size = model.HeadSize();
  model.tie_embeddings = model.Tied();
  if (!model.IsReversible() && model.backward == BackwardMode::kInvert)
    model.backward = BackwardMode::kStored;
  if (model.IsLlama()) {
    model.kv_heads = model.KeyValueHeads();
    model.mlp_width = model.MlpWidth();
    model.bias = false;
  }
  LoraConfig& lora = config.lora;
  if (!lora.On()) {
    lora = {};
    return config;
  }
  if (lora.alpha == 0) lora.alpha = 2 * static_cast<double>(lora.rank);
  std::vector<std::string> targets = AdaptableMaps(model);
  std::erase_if(targets, [&](const std::string& map) { return !lora.Adapts(map); });
  lora.targets = std::move(targets);
  return config;
}

// The first key in the section, or the end.
auto FindSection(const std::vector<ConfigKey>& keys, const std::string& name) {
  return std::ranges::find_if(keys, [&](const ConfigKey& key) { return key.name.starts_with(name + '.'); });
}

const ConfigKey& FindKey(const std::vector<ConfigKey>& keys, std::string_view given) {
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
  if (const auto found = std::ranges::find(keys, name, &ConfigKey::name); found != keys.end()) return *found;
  if (const auto section = FindSection(keys, name); section != keys.end()) {
    throw ConfigError(std::format("{} is a section, which holds keys such as {}", name, section->name));
  }
  // The right key in the wrong section is nearer than any spelling.
  const std::string leaf = name.substr(name.rfind('.') + 1);
  std::vector<std::string> all;
  std::vector<std::string> same_leaf;
  for (const ConfigKey& key : keys) {
    all.push_back(key.name);
    if (key.name == leaf || key.name.ends_with('.' + leaf) || key.name.starts_with(name + '_'))
      same_leaf.push_back(key.name);
  }
  throw ConfigError(std::format(
      "there is no key {}; did you mean {}?", Abbreviate(given, 80),
      leaf == "learning_rate" ? "optimizer.lr" : Nearest(name, same_leaf.empty() ? all : same_leaf)));
}

void ValidateLlama(const ModelConfig& model) {
  if (model.heads % model.KeyValueHeads() != 0)
    RefuseValue("model.kv_heads", model.kv_heads,
                std::format("a divisor of model.heads, which is {}", model.heads));
  if (model.HeadSize() % 2 != 0)
    RefuseValue("model.head_size", model.HeadSize(), "even, for rotary positions");
  if (model.rope.high_factor <= model.rope.low_factor)
    RefuseValue("model.rope_high_factor", model.rope.high_factor, "above model.rope_low_factor");
}

// Refuses a key that would do nothing.
void ValidateUnusedKeys(Config config) {
  Config defaults{.lora = {.base_precision = config.lora.base_precision}};
  for (const auto& [key, usual] : std::views::zip(KeysOf(config), KeysOf(defaults))) {
    if (key.in_use || key.get() == usual.get()) continue;
    if (key.name.starts_with("model."))
      RefuseValue(key.name, key.get(), "left out, unless model.type is llama");
    if (key.name.starts_with("lora."))
      RefuseValue(key.name, key.get(), "left out, unless lora.rank is above 0");
    if (key.name.starts_with("islands."))
      RefuseValue(key.name, key.get(), "left out, unless islands.count is above 1");
  }
}

void ValidateLora(const Config& config) {
  const std::vector<std::string> maps = AdaptableMaps(config.model);
  if (maps.empty()) RefuseValue("lora.rank", config.lora.rank, "0, unless model.type is llama or gpt2");
  for (const std::string& target : config.lora.targets) {
    if (!std::ranges::contains(maps, target))
      RefuseValue(
          "lora.targets", target,
          std::format("among {}; did you mean {}?", absl::StrJoin(maps, ", "), Nearest(target, maps)));
  }
  if (config.model.init_weights.empty())
    throw ConfigError("lora.rank needs a model to adapt; name it with --model, or in model.init_weights");
}

void ValidateIslands(const Config& config) {
  if (config.islands.delay > config.islands.sync_every)
    throw ConfigError(
        std::format("islands.sync_every is {}, and must be at least islands.delay, which is {}; raise the "
                    "one or lower the other",
                    config.islands.sync_every, config.islands.delay));
  if (config.epochs == 0 && config.steps < 2)
    RefuseValue("steps", config.steps, "at least 2 with islands, which are averaged during the last step");
  // A step's activities are all pending at once.
  if (constexpr int kMost = 4096; config.islands.count * config.batch.microbatches > kMost)
    RefuseValue(
        "batch.microbatches", config.batch.microbatches,
        std::format("at most {} with {} islands", kMost / config.islands.count, config.islands.count));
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
  if (!model.IsCustom() && model.norm != Norm::kPre)
    RefuseValue("model.norm", "none", "pre in " + model.type);
  if (model.IsLlama()) ValidateLlama(model);
}

}  // namespace

void MergeConfig(Config& config, const Json& json) {
  if (!json.is_object()) RefuseValue("the configuration", json, "a JSON object");
  const std::vector<ConfigKey> keys = KeysOf(config);
  std::vector<const ConfigKey*> given;
  const auto set = [&](const std::string& name, const Json& value) {
    const ConfigKey& key = FindKey(keys, name);
    if (std::ranges::contains(given, &key))
      throw ConfigError(std::format("{} is given twice; remove one", key.name));
    given.push_back(&key);
    key.set(value);
  };
  for (const auto& [name, value] : json.items()) {
    if (!value.is_object() || std::ranges::contains(keys, absl::AsciiStrToLower(name), &ConfigKey::name)) {
      set(name, value);
      continue;
    }
    if (value.empty() && FindSection(keys, absl::AsciiStrToLower(name)) == keys.end()) set(name, value);
    for (const auto& [inner, inner_value] : value.items()) set(name + '.' + inner, inner_value);
  }
  const auto has = [&](std::string_view name) {
    return std::ranges::contains(given, name, &ConfigKey::name);
  };
  if (has("steps") && !has("epochs")) config.epochs = 0;
}

std::string SetConfigKey(Config& config, std::string_view key, std::string_view text) {
  const std::vector<ConfigKey> keys = KeysOf(config);
  if (const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(key));
      name.starts_with("model.options.")) {
    Json options = config.model.options;
    const Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    options[name.substr(std::string_view("model.options.").size())] =
        number.is_number() ? number : Json(text);
    FindKey(keys, "model.options").set(options);
    return name;
  }
  const ConfigKey& found = FindKey(keys, key);
  Json value = text;
  try {
    if (!found.is_text || text.starts_with('"'))
      value = ReadJson(text.starts_with('.') ? "0" + std::string(text) : text);
  } catch (const std::invalid_argument&) {
    value = text;  // The key's own check says what it wants.
  }
  found.set(value);
  if (found.name == "steps") config.epochs = 0;
  if (found.name == "lora.rank" && !config.lora.On())
    config.lora = {.base_precision = config.lora.base_precision};
  if (found.name == "islands.count" && !config.islands.On()) config.islands = {};
  return found.name;
}

void ValidateConfig(const Config& config) {
  if (config.data.path.empty())
    throw ConfigError("data.path is not set; name a text file there, or with --data");
  ValidateModel(config.model);
  ValidateUnusedKeys(config);
  if (config.lora.On()) ValidateLora(config);
  if (config.islands.On()) ValidateIslands(config);
  if (config.data.packing == true && config.model.IsReversible())
    RefuseValue("data.packing", true,
                "false for a reversible model, whose attention cannot keep examples apart");
  if (config.checkpoint.keep_best && config.data.validation_fraction == 0 &&
      config.data.validation_path.empty())
    throw ConfigError(
        "checkpoint.keep_best needs validation; set data.validation_fraction or data.validation_path");
  if (config.optimizer.schedule != Schedule::kConstant && config.optimizer.min_lr > config.optimizer.lr) {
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
  for (const ConfigKey& key : KeysOf(copy)) {
    if (key.in_use) json[Json::json_pointer('/' + absl::StrReplaceAll(key.name, {{".", "/"}}))] = key.get();
  }
  return json;
}

std::vector<std::string> ConfigDifferences(const Config& there, const Config& here) {
  Config left = Settled(there);
  Config right = Settled(here);
  // A run of release 0.1 does not record whether the key was set.
  for (Config* each : {&left, &right}) each->checkpoint.keep = each->checkpoint.NewestKept();
  // A run works these out for itself.
  if (left.epochs > 0 && right.epochs > 0) right.steps = left.steps;
  right.optimizer.start_step = left.optimizer.start_step;
  right.optimizer.ramp_step = left.optimizer.ramp_step;
  right.optimizer.ramp_lr = left.optimizer.ramp_lr;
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
      "optimizer.lr",       "optimizer.clip",       "wire.loss_scale",        "steps",
      "placement.replicas", "placement.arithmetic", "checkpoint.every_steps", "checkpoint.every_minutes"};
  return keys;
}

std::string ConfigValue(Config config, std::string_view key) {
  const std::vector<ConfigKey> keys = KeysOf(config);
  return std::ranges::find(keys, key, &ConfigKey::name)->get().dump();
}

}  // namespace swarmflow::training
