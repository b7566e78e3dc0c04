#pragma once

#include <string>
#include <vector>

#include "common/files.h"
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// Where a run's configuration comes from. Each overrides the one before.
struct ConfigSources {
  fs::path file;
  fs::path data;
  std::vector<std::string> settings;  // KEY=VALUE
  std::string model;                  // Like `data`, it comes before the settings.
};

// Lays the sources over `base`, makes every path absolute, pins a hub model to a commit, and validates the
// result. Unless `base` is an earlier run's, a pretrained model's folder and a tokenizer give the defaults of
// the keys that they know, and such a model those that suit fine-tuning.
Config LoadConfig(const ConfigSources& sources, Config base = {});

// With links followed as far as the path exists, so that two spellings of one path compare equal.
std::string ResolvePath(const fs::path& path, const fs::path& from = fs::current_path());

// The same for a model or a tokenizer, which may also be on the hub, and is then pinned.
std::string ResolveModelPath(const fs::path& path, const fs::path& from = fs::current_path());

// As ResolvePath, but a link to a file keeps its own name, which says what format the data has.
std::string ResolveDataPath(const fs::path& path, const fs::path& from = fs::current_path());

}  // namespace swarmflow::training
