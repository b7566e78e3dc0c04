#include "workflows/config_json.h"

#include <cmath>
#include <format>
#include <functional>
#include <ranges>

#include <nlohmann/json.hpp>

#include "common/json.h"
#include "common/text.h"
#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t kMaxParameters = std::int64_t{1} << 40;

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

// `choices` are in the order of the enum's values.
template <class Enum>
Key Choice(const char* name, Enum& field, const std::vector<std::string>& choices) {
  const auto set = [=, &field](const Json& value) {
    const std::string given = value.is_string() ? Lowercase(Trim(value.get<std::string>())) : "";
    const auto found = std::ranges::find(choices, given);
    if (found == choices.end()) {
      RefuseValue(name, value,
                  choices.size() == 1 ? choices.front()
                  : given.empty()     ? "one of " + Join(choices, ", ")
                                      : std::format("one of {}; did you mean {}?", Join(choices, ", "),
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
      Whole("eval.every_steps", config.eval.every_steps, 0, kMany),
      Whole("eval.max_tokens", config.eval.max_tokens, 1, kMany),
      Choice("model.type", model.type, {"reversible"}),
      Whole("model.layers", model.layers, 1, 256),
      Whole("model.width", model.width, 2, 65'536),
      Whole("model.heads", model.heads, 1, 1024),
      Whole("model.head_size", model.head_size, 1, 4096),
      Whole("model.widening", model.widening, 1, 64),
      Whole("model.context", model.context, 1, 1 << 20),
      Whole("model.vocab", model.vocab, 2, 1 << 20),
      Choice("model.norm", model.norm, {"pre", "none"}),
      Choice("model.backward", model.backward, {"invert", "stored"}),
      Path("model.init_weights", model.init_weights),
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
  const std::string name = Lowercase(Trim(given));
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
    if (!value.is_object() || std::ranges::contains(keys, Lowercase(name), &Key::name)) {
      set(name, value);
      continue;
    }
    if (value.empty() && FindSection(keys, Lowercase(name)) == keys.end()) set(name, value);
    for (const auto& [inner, inner_value] : value.items()) set(name + '.' + inner, inner_value);
  }
}

std::string SetConfigKey(Config& config, std::string_view key, std::string_view text) {
  const std::vector<Key> keys = KeysOf(config);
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
  if (config.model.width % 2 != 0)
    RefuseValue("model.width", config.model.width, "even, because a reversible layer splits it in two");
  if (config.optimizer.schedule == Schedule::kCosine && config.optimizer.min_lr > config.optimizer.lr) {
    RefuseValue("optimizer.min_lr", config.optimizer.min_lr, "at most optimizer.lr");
  }
  if (const std::int64_t count = ParameterCount(config.model); count > kMaxParameters) {
    throw ConfigError(
        std::format("the model has {} parameters, and the limit is {}; lower model.width or model.layers",
                    FormatCount(count), FormatCount(kMaxParameters)));
  }
}

Config ParseConfig(const Json& json) {
  Config config;
  MergeConfig(config, json);
  ValidateConfig(config);
  return config;
}

Json ConfigToJson(const Config& config) {
  Config copy = config;
  Json json;
  for (const Key& key : KeysOf(copy))
    json[Json::json_pointer('/' + Join(Split(key.name, '.'), "/"))] = key.get();
  return json;
}

std::vector<std::string> ConfigDifferences(const Config& there, const Config& here) {
  Config left = there;
  Config right = here;
  std::vector<std::string> differences;
  for (const auto& [old_key, new_key] : std::views::zip(KeysOf(left), KeysOf(right))) {
    if (old_key.get() == new_key.get()) continue;
    differences.push_back(
        std::format("{} is {} there and {} here", old_key.name, old_key.get().dump(), new_key.get().dump()));
  }
  return differences;
}

}  // namespace swarmflow::training
