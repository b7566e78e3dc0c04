#include "activities/storage/roots.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "activities/storage/errors.h"
#include "activities/storage/store.h"
#include "common/json.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {

Roots::Roots(const std::vector<fs::path>& roots) {
  for (const fs::path& root : roots) {
    roots_.push_back(!IsObjectUrl(root) && !IsHubUrl(root) ? fs::canonical(root)
                     : root.has_filename()                 ? root
                                                           : root.parent_path());
  }
}

void Roots::Check(const Config& config) const {
  CheckPath("data.path", config.data.path);
  CheckPath("checkpoint.dir", config.checkpoint.dir);
  if (!config.model.init_weights.empty()) CheckModel("model.init_weights", config.model.init_weights);
  if (!config.data.validation_path.empty()) CheckPath("data.validation_path", config.data.validation_path);
  if (NamesTokenizerFile(config.data)) CheckModel("data.tokenizer", config.data.tokenizer);
}

Config Roots::Allowed(const v1::RunIdentity& run) const {
  Config config = ParseConfig(ReadJson(run.config()));
  Check(config);
  if (run.has_origin()) CheckPath("the checkpoint to start from", run.origin().folder());
  for (const std::string& file : {run.tokens().path(), run.validation().path(), run.init_weights_file()}) {
    if (!file.empty()) CheckPath("one of the run's files", file);
  }
  return config;
}

void Roots::CheckPath(std::string_view key, const fs::path& path) const {
  // Past a folder that does not exist yet, ".." could lead back to a link that was not followed.
  if ((!path.is_absolute() && !IsObjectUrl(path)) || std::ranges::contains(path, fs::path(".."))) {
    throw InputError("{} is {}, and must be an absolute path without '..'", key, path.string());
  }
  CheckWithin(key, IsObjectUrl(path) ? path : fs::weakly_canonical(path));
}

void Roots::CheckModel(std::string_view key, const fs::path& path) const {
  if (IsHubUrl(path) && !std::ranges::contains(path, fs::path(".."))) {
    CheckWithin(key, path.native().substr(0, path.native().find('@')));
  } else {
    CheckPath(key, path);
  }
}

void Roots::CheckWithin(std::string_view key, const fs::path& real) const {
  std::vector<std::string> names;
  for (const fs::path& root : roots_) {
    if (std::ranges::mismatch(root, real).in1 == root.end()) return;
    names.push_back(root.string());
  }
  throw InputError("{} is {}, and this worker keeps to {}; start it with --allow-root for that folder", key,
                   real.string(), absl::StrJoin(names, ", "));
}

}  // namespace swarmflow::training
