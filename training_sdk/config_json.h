#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

// Keys and choices are read without regard to letter case. These throw ConfigError.

// Sets the keys that `json` has, and leaves the others.
void MergeConfig(Config& config, const nlohmann::json& json);
// Sets one key, such as "optimizer.lr", from text as it is typed on a command line. Returns its name.
std::string SetConfigKey(Config& config, std::string_view key, std::string_view text);
// Checks what concerns several keys at once, or a key that must be given.
void ValidateConfig(const Config& config);
// Merges into the defaults, and validates.
Config ParseConfig(const nlohmann::json& json);

// Has every key that has a value, so a later release's defaults cannot change a run.
nlohmann::json ConfigToJson(const Config& config);
// The keys that can change while a run goes on.
const std::vector<std::string>& SettableKeys();
// The JSON of one key, such as "optimizer.lr".
std::string ConfigValue(Config config, std::string_view key);

inline bool NamesTokenizerFile(const DataConfig& data) {
  return data.tokenizer != "byte" && data.tokenizer != "char";
}

// The keys that may hold a path. Each may also be empty, and the tokenizer may be a name.
auto PathsOf(auto& config) {
  return std::array{&config.data.path, &config.data.validation_path, &config.data.tokenizer,
                    &config.model.init_weights, &config.checkpoint.dir};
}

// "optimizer.lr is 0.002 there and 0.001 here", for each key that differs.
std::vector<std::string> ConfigDifferences(const Config& there, const Config& here);

}  // namespace swarmflow::training
