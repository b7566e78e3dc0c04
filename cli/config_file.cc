#include "cli/config_file.h"

#include <cstdlib>
#include <format>

#include "common/json.h"
#include "workflows/config_json.h"

namespace swarmflow::cli {
namespace {

constexpr std::size_t kMaxConfigBytes = 1 << 20;

void ResolvePaths(training::Config& config, const fs::path& from) {
  for (std::string* path : {&config.data.path, &config.model.init_weights, &config.checkpoint.dir}) {
    if (path->contains("://"))
      throw training::ConfigError(std::format("{} is a URL; give a path on a file system", *path));
    if (!path->empty()) *path = ResolvePath(*path, from);
  }
}

}  // namespace

std::string ResolvePath(const fs::path& path, const fs::path& from) {
  fs::path full = from / path;
  if (const char* home = std::getenv("HOME"); home != nullptr && path.string().starts_with("~/")) {
    full = home + path.string().substr(1);
  }
  std::error_code error;
  const fs::path real = fs::weakly_canonical(full, error);
  full = (error ? full : real).lexically_normal();
  return full.has_filename() ? full : full.parent_path();
}

training::Config LoadConfig(const ConfigSources& sources, training::Config base) {
  if (!sources.file.empty()) {
    const std::string text = ReadFile(sources.file, kMaxConfigBytes);
    try {
      training::MergeConfig(base, ReadTypedJson(text));
    } catch (const std::invalid_argument& error) {
      throw training::ConfigError(std::format("{}: {}", sources.file.string(), error.what()));
    }
    ResolvePaths(base, fs::absolute(sources.file).parent_path());
  }
  if (!sources.data.empty()) training::SetConfigKey(base, "data.path", ResolvePath(sources.data));
  for (const std::string_view setting : sources.settings) {
    const std::size_t equals = setting.find('=');
    training::SetConfigKey(base, setting.substr(0, equals),
                           equals == std::string_view::npos ? "" : setting.substr(equals + 1));
  }
  ResolvePaths(base, fs::current_path());
  training::ValidateConfig(base);
  return base;
}

}  // namespace swarmflow::cli
