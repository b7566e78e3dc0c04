#pragma once

// The configuration's keys: each one's name, its field, and the values that it takes.

#include <functional>
#include <nlohmann/json.hpp>

#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

// One key, bound to its field in a Config.
struct ConfigKey {
  std::string name;
  std::function<void(const nlohmann::json&)> set;  // Throws ConfigError.
  std::function<nlohmann::json()> get;
  bool is_text = false;
  // A key that a run does not use is not written, so that its files stay readable for releases without the
  // key.
  bool in_use = true;
};

std::vector<ConfigKey> KeysOf(Config& config);

// The linear maps of a block that LoRA can adapt.
std::vector<std::string> AdaptableMaps(const ModelConfig& model);

[[noreturn]] void RefuseValue(std::string_view key, const nlohmann::json& value, std::string_view wanted);

}  // namespace swarmflow::training
