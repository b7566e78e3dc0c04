#pragma once

#include <map>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"
#include "training_sdk/manifest.h"

namespace swarmflow::training {

// What a run was started with, what preparing it has found, and the changes that operators have made since.
class Settings {
 public:
  explicit Settings(v1::SettingsState& state);

  [[nodiscard]] const v1::RunIdentity& Identity() const { return state_.run(); }
  [[nodiscard]] bool Prepared() const { return state_.run().has_data(); }
  // The step that the run began at, which is 0 unless it started from a checkpoint.
  [[nodiscard]] std::int64_t FirstStep() const { return state_.run().origin().step(); }
  [[nodiscard]] const std::string& Notify() const { return state_.notify(); }
  [[nodiscard]] const std::string& TaskQueue() const { return state_.task_queue(); }

  // The configuration for the step that starts from `step` updates, and that with every change so far.
  [[nodiscard]] const Config& At(std::int64_t step) const;
  [[nodiscard]] const Config& Latest() const { return At(INT64_MAX); }
  // The latest value of each key that has been changed.
  [[nodiscard]] std::map<std::string, std::string> Overrides() const;
  [[nodiscard]] int OverrideCount() const { return state_.overrides_size(); }

  // It has no layers until a worker has described the model.
  [[nodiscard]] const Manifest& Model() const { return model_; }
  // The first description becomes the run's. For a later one, this says how it differs, if it does.
  std::optional<std::string> MatchModel(const v1::ModelManifest& described);

  void RecordPrepared(const v1::PrepareResult& prepared);
  [[nodiscard]] std::vector<std::string> Warnings() const {
    return {state_.warnings().begin(), state_.warnings().end()};
  }
  // The value holds from `step` on.
  void Override(std::int64_t step, const std::string& key, const std::string& value);
  // For a rollback: the changes that were made after `step` hold from that step on.
  void MoveOverridesBackTo(std::int64_t step);
  // Throws if the new configuration is not valid.
  void Relocate(const v1::Relocation& relocation);

 private:
  [[nodiscard]] Config WithOverrides(std::ptrdiff_t count) const;
  void Refresh();

  v1::SettingsState& state_;
  Manifest model_;
  // By the number of overrides in each. None is ever removed, so references to them stay valid.
  mutable std::map<std::ptrdiff_t, Config> configs_;
};

}  // namespace swarmflow::training
