#include "training_sdk/config_file.h"

#include <cstdlib>
#include <format>

#include "common/json.h"
#include "common/text.h"
#include "workflows/config_json.h"

namespace swarmflow::training {
namespace {

constexpr std::size_t kMaxConfigBytes = 1 << 20;

void MergeFile(Config& config, const fs::path& file) {
  const std::string name = file.string();
  const bool named_as_json = Lowercase(file.extension().string()).starts_with(".json");
  const std::string_view hint = named_as_json ? "" : "; if it is the text to train on, put --data before it";
  if (std::error_code ignored;
      fs::is_regular_file(file, ignored) && fs::file_size(file, ignored) > kMaxConfigBytes) {
    throw ConfigError(
        std::format("{} is too large for a configuration, which is at most 1 MiB{}", name, hint));
  }
  try {
    MergeConfig(config, ReadTypedJson(ReadFile(file, kMaxConfigBytes)));
  } catch (const ConfigError& error) {
    throw ConfigError(std::format("{}: {}", name, error.what()));
  } catch (const std::invalid_argument& error) {
    throw ConfigError(std::format("{}: {}{}", name, error.what(), hint));
  }
}

void ResolvePaths(Config& config, const fs::path& from) {
  for (std::string* path : {&config.data.path, &config.model.init_weights, &config.checkpoint.dir}) {
    if (!path->empty()) *path = ResolvePath(*path, from);
  }
}

}  // namespace

std::string ResolvePath(const fs::path& path, const fs::path& from) {
  if (std::string url = path; url.contains("://")) {
    if (!Lowercase(url).starts_with("s3://"))
      throw ConfigError(
          std::format("{} is a URL; give a path on a file system, or one that begins with s3://", url));
    while (url.ends_with('/')) url.pop_back();
    if (url.size() <= 5 || url[5] == '/')
      throw ConfigError(std::format("{} names no bucket; write s3://BUCKET/KEY", path.string()));
    return "s3" + url.substr(2);
  }
  fs::path full = from / path;
  if (const char* home = std::getenv("HOME"); home != nullptr && path.string().starts_with("~/")) {
    full = home + path.string().substr(1);
  }
  std::error_code error;
  const fs::path real = fs::weakly_canonical(full, error);
  full = (error ? full : real).lexically_normal();
  return full.has_filename() ? full : full.parent_path();
}

Config LoadConfig(const ConfigSources& sources, Config base) {
  if (!sources.file.empty()) {
    MergeFile(base, sources.file);
    ResolvePaths(base, fs::absolute(sources.file).parent_path());
  }
  if (!sources.data.empty()) SetConfigKey(base, "data.path", ResolvePath(sources.data));
  for (const std::string_view setting : sources.settings) {
    const std::size_t equals = setting.find('=');
    SetConfigKey(base, setting.substr(0, equals),
                 equals == std::string_view::npos ? "" : setting.substr(equals + 1));
  }
  ResolvePaths(base, fs::current_path());
  ValidateConfig(base);
  return base;
}

}  // namespace swarmflow::training
