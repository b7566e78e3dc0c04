#pragma once

#include <memory>
#include <optional>

#include "activities/arithmetic/stage.h"
#include "activities/storage/corpus.h"
#include "activities/storage/roots.h"
#include "activities/storage/run_folder.h"

namespace swarmflow::training {

// A stage's arithmetic joined to its run's files, with the version of its weights. For one thread.
class HeldStage {
 public:
  // Loads the checkpoint or the initial weights that `load` names.
  HeldStage(const v1::LoadInput& load, const Roots& roots);

  // Carries on into a new placement: finishes the decided update if need be, and forgets any later
  // work. Throws a kNotHeld failure if this is not the stage, or the version, that `load` asks for.
  void Keep(const v1::LoadInput& load);

  [[nodiscard]] std::int64_t Version() const { return version_; }
  [[nodiscard]] const Config& GetConfig() const { return config_; }

  Packed Forward(std::int64_t microbatch, const Packed& input);
  Packed Backward(const Packed& input) { return stage_->Backward(input); }
  [[nodiscard]] v1::StepSummary Summarize() const;
  void Update(const v1::Decision& decision);
  Stage::Evaluation Evaluate(std::int64_t batch, const Packed& input);
  [[nodiscard]] v1::SaveResult Save(const std::string& folder) const;

 private:
  void LoadInitialWeights();

  const v1::RunIdentity run_;
  const Config config_;
  const DataSplit split_;
  const RunFolder folder_;
  const int first_;
  const int end_;
  std::optional<Corpus> corpus_;  // Only the two ends of the model read tokens.
  std::unique_ptr<Stage> stage_;
  std::int64_t version_ = 0;
  bool torn_ = false;  // An update failed part of the way.
};

// Copies layers [first, end) from a checkpoint into `stage`.
void RestoreLayers(Stage& stage, const Checkpoint& checkpoint, int first, int end);

}  // namespace swarmflow::training
