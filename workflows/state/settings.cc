#include "workflows/state/settings.h"

#include <ranges>

#include "training_sdk/config_json.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::training {

Settings::Settings(v1::SettingsState& state) : state_(state) {
  if (state_.has_model()) model_ = FromProto(state_.model(), Latest().model);
}

Config Settings::WithOverrides(std::ptrdiff_t count) const {
  Config config = ParseConfig(nlohmann::json::parse(state_.run().config()));
  for (const v1::ConfigOverride& change : state_.overrides() | std::views::take(count))
    SetConfigKey(config, change.key(), change.value());
  return config;
}

void Settings::Refresh() {
  for (auto& [count, config] : configs_) config = WithOverrides(count);
}

void Settings::RecordPrepared(const v1::PrepareResult& prepared) {
  *state_.mutable_run() = prepared.run();
  *state_.mutable_warnings() = prepared.warnings();
  Refresh();
}

const Config& Settings::At(std::int64_t step) const {
  const auto count = std::ranges::upper_bound(state_.overrides(), step, {}, &v1::ConfigOverride::step) -
                     state_.overrides().begin();
  if (!configs_.contains(count)) configs_.emplace(count, WithOverrides(count));
  return configs_.at(count);
}

std::map<std::string, std::string> Settings::Overrides() const {
  std::map<std::string, std::string> values;
  for (const v1::ConfigOverride& change : state_.overrides()) values[change.key()] = change.value();
  return values;
}

std::optional<std::string> Settings::MatchModel(const v1::ModelManifest& described) {
  Manifest model;
  try {
    model = FromProto(described, Latest().model);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  if (state_.has_model()) return ModelDifference(model_, model, Latest().model);
  *state_.mutable_model() = described;
  model_ = std::move(model);
  return std::nullopt;
}

void Settings::Override(std::int64_t step, const std::string& key, const std::string& value) {
  auto& changes = *state_.mutable_overrides();
  v1::ConfigOverride& change = *changes.Add();
  change.set_step(step);
  change.set_key(key);
  change.set_value(value);
  // A step that has failed is open again, so an earlier change may be for a later step. The newer value wins.
  for (int i = changes.size() - 1; i > 0 && changes[i - 1].step() > step; --i) {
    if (changes[i - 1].key() == key) changes[i - 1].set_value(value);
    changes.SwapElements(i - 1, i);
  }
  Refresh();
}

void Settings::MoveOverridesBackTo(std::int64_t step) {
  for (v1::ConfigOverride& change : *state_.mutable_overrides())
    change.set_step(std::min(change.step(), step));
}

void Settings::Relocate(const v1::Relocation& relocation) {
  Config first = WithOverrides(0);
  const Config moved = ParseConfig(nlohmann::json::parse(relocation.config()));
  v1::RunIdentity& run = *state_.mutable_run();
  const auto follow = [&](std::string& path) {
    if (path.starts_with(first.checkpoint.dir + '/'))
      path.replace(0, first.checkpoint.dir.size(), moved.checkpoint.dir);
    if (path == first.data.path) path = moved.data.path;
    if (path == first.data.validation_path) path = moved.data.validation_path;
  };
  // A file that has moved with the run stays the one that its fingerprint is of.
  const auto replaces = [&](const v1::TokenFile& own, const v1::TokenFile& copy) {
    return !copy.path().empty() && copy.count() == own.count() &&
           !own.path().starts_with(first.checkpoint.dir + '/');
  };
  if (replaces(run.tokens(), relocation.tokens())) *run.mutable_tokens() = relocation.tokens();
  if (replaces(run.validation(), relocation.validation()))
    *run.mutable_validation() = relocation.validation();
  if (run.has_tokens()) follow(*run.mutable_tokens()->mutable_path());
  if (run.has_validation()) follow(*run.mutable_validation()->mutable_path());
  if (run.has_origin()) follow(*run.mutable_origin()->mutable_folder());
  if (!run.init_weights_file().empty()) follow(*run.mutable_init_weights_file());
  for (const auto& [own, theirs] : std::views::zip(PathsOf(first), PathsOf(moved))) *own = *theirs;
  run.set_config(ConfigToJson(first).dump());
  Refresh();
}

}  // namespace swarmflow::training
