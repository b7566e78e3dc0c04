#include "activities/client/config_file.h"

#include <absl/strings/ascii.h>

#include <cstdlib>
#include <format>

#include "activities/data/hub.h"
#include "activities/data/sources.h"
#include "activities/formats/huggingface/model_config.h"
#include "common/json.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

constexpr std::size_t kMaxConfigBytes = 1 << 20;
// A model's longest context would make packed rows far larger than most examples need.
constexpr std::int64_t kFineTuningContext = 1024;

nlohmann::json ReadConfigFile(const fs::path& file) {
  const std::string name = file.string();
  const bool named_as_json =
      absl::AsciiStrToLower(file.extension().string()).starts_with(".json") && file.extension() != ".jsonl";
  const std::string_view hint = named_as_json ? "" : "; if it is the text to train on, put --data before it";
  if (std::error_code ignored;
      fs::is_regular_file(file, ignored) && fs::file_size(file, ignored) > kMaxConfigBytes) {
    throw ConfigError(
        std::format("{} is too large for a configuration, which is at most 1 MiB{}", name, hint));
  }
  try {
    nlohmann::json json = ReadTypedJson(ReadFile(file, kMaxConfigBytes));
    Config tried;
    MergeConfig(tried, json);
    return json;
  } catch (const ConfigError& error) {
    throw ConfigError(std::format("{}: {}", name, error.what()));
  } catch (const std::invalid_argument& error) {
    throw ConfigError(std::format("{}: {}{}", name, error.what(), hint));
  }
}

// An earlier run's commit stands for a hub model that is named without a revision.
void ResolveModel(std::string& path, const fs::path& from, const std::string& earlier) {
  const bool is_earlier = IsHubUrl(path) && earlier.starts_with(path + '@');
  if (!path.empty()) path = is_earlier ? earlier : ResolveModelPath(path, from);
}

void ResolvePaths(Config& config, const fs::path& from, const Config& base) {
  for (std::string* path : {&config.data.path, &config.data.validation_path}) {
    if (!path->empty()) *path = ResolveDataPath(*path, from);
  }
  if (std::string& path = config.checkpoint.dir; !path.empty()) path = ResolvePath(path, from);
  ResolveModel(config.model.init_weights, from, base.model.init_weights);
  if (NamesTokenizerFile(config.data)) ResolveModel(config.data.tokenizer, from, base.data.tokenizer);
}

Config Overlay(const Config& base, const nlohmann::json& file, const ConfigSources& sources) {
  Config config = base;
  if (!sources.file.empty()) {
    MergeConfig(config, file);
    ResolvePaths(config, fs::absolute(sources.file).parent_path(), base);
  }
  if (!sources.data.empty()) SetConfigKey(config, "data.path", ResolveDataPath(sources.data));
  if (!sources.model.empty()) MergeConfig(config, {{"model.init_weights", sources.model}});
  for (const std::string_view setting : sources.settings) {
    const std::size_t equals = setting.find('=');
    SetConfigKey(config, setting.substr(0, equals),
                 equals == std::string_view::npos ? "" : setting.substr(equals + 1));
  }
  ResolvePaths(config, fs::current_path(), base);
  return config;
}

// A file that only the workers can see gives no defaults, and they say so if a key is then wrong.
bool InSight(const fs::path& file) {
  try {
    return StoreOf(file).SizeOf(file).has_value();
  } catch (const std::system_error&) {
    return false;
  }
}

// The one beside a token file, or beside the first of a folder's.
std::string TokenizerOfData(const fs::path& data) try {
  if (data.empty()) return "";
  if (InSight(TokenizerBeside(data))) return TokenizerBeside(data);
  std::vector<std::string> names = StoreOf(data).List(data);
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(TokenizerBeside("")); });
  return names.empty() ? "" : (data / std::ranges::min(names)).string();
} catch (const std::system_error&) {
  return "";
}

void SuitFineTuning(Config& defaults, bool with_lora) {
  defaults.epochs = 3;
  defaults.batch = {.microbatches = 8, .microbatch_size = 1};
  defaults.optimizer = {.lr = with_lora ? 2e-4 : 2e-5,
                        .betas = {0.9, 0.999},
                        .eps = 1e-8,
                        .warmup_steps = 5,
                        .schedule = Schedule::kLinear,
                        .clip = 1};
  defaults.eval.every_steps = 100;
}

// Gives `defaults` what the files that `given` names say of themselves.
void TakeDefaultsFromFiles(Config& defaults, const Config& given) {
  const std::string& source = given.model.init_weights;
  const fs::path weights = LocalModel(source, /*with_weights=*/false);
  const bool pretrained = !source.empty() && (IsHubUrl(source) || InSight(weights / "config.json") ||
                                              InSight(weights / "adapter_config.json"));
  if (pretrained) {
    const auto [model, precision] = ReadPretrained(weights, defaults.model);
    defaults.model = model;
    defaults.model.context = std::min(model.context, kFineTuningContext);
    defaults.lora.base_precision = precision;
    SuitFineTuning(defaults, given.lora.On());
  }
  if (const std::string beside = TokenizerOfData(given.data.path); !beside.empty())
    defaults.data.tokenizer = beside;
  if (pretrained && InSight(weights / "tokenizer.json"))
    defaults.data.tokenizer = IsHubUrl(source) ? source : (weights / "tokenizer.json").string();
  const fs::path tokenizer = NamesTokenizerFile(given.data) ? given.data.tokenizer : defaults.data.tokenizer;
  if (!pretrained && tokenizer.has_parent_path() &&
      (IsHubUrl(tokenizer) || InSight(tokenizer) || InSight(tokenizer / "tokenizer.json")))
    defaults.model.vocab = std::max<std::int64_t>(Tokenizer::Read(tokenizer)->Size(), 2);
}

}  // namespace

std::string ResolvePath(const fs::path& path, const fs::path& from) {
  if (std::string url = path; url.contains("://")) {
    if (!absl::AsciiStrToLower(url).starts_with("s3://"))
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

std::string ResolveModelPath(const fs::path& path, const fs::path& from) {
  const std::string given = path;
  if (absl::AsciiStrToLower(given).starts_with("hf://")) return PinnedHubUrl("hf" + given.substr(2));
  if (given.starts_with("https://huggingface.co/"))
    throw ConfigError(std::format("{} is a page; write hf://ORG/NAME", given));
  // In Hugging Face's cache, a tokenizer's companions lie beside the link, and not beside what it leads to.
  return (path.filename() == "tokenizer.json" ? ResolveDataPath : ResolvePath)(path, from);
}

std::string ResolveDataPath(const fs::path& path, const fs::path& from) {
  const std::string real = ResolvePath(path, from);
  std::error_code ignored;
  return fs::is_regular_file(real, ignored)
             ? (fs::path(ResolvePath(path.parent_path() / ".", from)) / path.filename()).string()
             : real;
}

Config LoadConfig(const ConfigSources& sources, Config base) {
  // Once, because it may be a pipe.
  const nlohmann::json file = sources.file.empty() ? nlohmann::json() : ReadConfigFile(sources.file);
  if (base.data.path.empty()) TakeDefaultsFromFiles(base, Overlay(base, file, sources));
  Config config = Overlay(base, file, sources);
  ValidateConfig(config);
  return config;
}

}  // namespace swarmflow::training
