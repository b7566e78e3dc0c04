#include "activities/held_stage.h"

#include "activities/arithmetic/host.h"
#include "activities/failures.h"
#include "activities/fault_point.h"
#include "activities/storage/digest.h"
#include "common/json.h"
#include "workflows/config_json.h"
#include "workflows/model_shape.h"

namespace swarmflow::training {
namespace {

Stage::Finder FinderIn(const SafetensorsFile& file) {
  return [&file](const std::string& name, const std::vector<std::int64_t>& sizes) {
    return file.Floats(name, sizes);
  };
}

}  // namespace

void RestoreLayers(Stage& stage, const Checkpoint& checkpoint, int first, int end) {
  for (int layer = first; layer < end; ++layer) {
    stage.Restore(layer, /*with_moments=*/true, FinderIn(*checkpoint.OpenLayer(layer)));
  }
}

HeldStage::HeldStage(const v1::LoadInput& load, const Roots& roots)
    : run_(load.run()),
      config_(ParseConfig(ReadJson(run_.config()))),
      split_(config_, static_cast<std::int64_t>(run_.data().size())),
      folder_(config_.checkpoint.dir),
      first_(static_cast<int>(load.first_layer())),
      end_(static_cast<int>(load.end_layer())) {
  if (first_ < 0 || first_ >= end_ || end_ > LayerCount(config_.model))
    throw std::invalid_argument("the model has no such layers");
  roots.Check(config_);
  folder_.ExpectOwner(run_);
  if (first_ == 0 || end_ == LayerCount(config_.model)) corpus_.emplace(config_, &run_.data());

  UseThreads(static_cast<int>(config_.threads));
  const bool from_seed = !load.has_checkpoint() && config_.model.init_weights.empty();
  stage_ = std::make_unique<Stage>(config_, first_, end_, from_seed);
  FaultPoint("load", load.checkpoint().step());
  if (load.has_checkpoint()) {
    const Checkpoint checkpoint(folder_.CheckpointPath(load.checkpoint().folder()),
                                load.checkpoint().manifest_sha256());
    RestoreLayers(*stage_, checkpoint, first_, end_);
    version_ = checkpoint.Step();
  } else if (!from_seed) {
    LoadInitialWeights();
  }
}

void HeldStage::LoadInitialWeights() {
  const std::unique_ptr<SafetensorsFile> file = OpenInitialWeights(config_.model);
  ExpectUnchanged("model.init_weights", config_.model.init_weights, run_.init_weights(),
                  FingerprintOf(file->Bytes()));
  for (int layer = first_; layer < end_; ++layer)
    stage_->Restore(layer, /*with_moments=*/false, FinderIn(*file));
}

void HeldStage::Keep(const v1::LoadInput& load) {
  const v1::Decision& decision = load.keep_after();
  const bool same_layers =
      std::cmp_equal(load.first_layer(), first_) && std::cmp_equal(load.end_layer(), end_);
  if (same_layers && !torn_ && version_ == decision.step() && stage_->HasGradient()) Update(decision);
  if (!same_layers || torn_ || version_ != decision.step() + 1) {
    throw StageFailure(kNotHeld, std::format("it does not hold its layers at step {}", decision.step() + 1));
  }
  stage_->ClearStep();
}

Packed HeldStage::Forward(std::int64_t microbatch, const Packed& input) {
  return stage_->Forward(
      corpus_ ? corpus_->TrainingBatch(version_, microbatch) : Windows{.rows = config_.batch.microbatch_size},
      input);
}

v1::StepSummary HeldStage::Summarize() const {
  const Stage::Summary summary = stage_->Summarize();
  v1::StepSummary result;
  for (const std::vector<double>& layer : summary.squared_norms) {
    result.add_layers()->mutable_squared_norms()->Assign(layer.begin(), layer.end());
  }
  result.mutable_losses()->Assign(summary.losses.begin(), summary.losses.end());
  if (summary.reconstruction_error) result.set_reconstruction_error(*summary.reconstruction_error);
  return result;
}

void HeldStage::Update(const v1::Decision& decision) {
  torn_ = true;
  stage_->Update(decision.step(), decision.learning_rate(), decision.clip_factors());
  torn_ = false;
  version_ = decision.step() + 1;
  FaultPoint("update", version_);
}

Stage::Evaluation HeldStage::Evaluate(std::int64_t batch, const Packed& input) {
  if (batch >= split_.batches) throw std::invalid_argument("there is no such validation batch");
  const std::int64_t rows =
      std::min(config_.batch.microbatch_size, split_.windows - (batch * config_.batch.microbatch_size));
  return stage_->Evaluate(corpus_ ? corpus_->ValidationBatch(batch) : Windows{.rows = rows}, input);
}

v1::SaveResult HeldStage::Save(const std::string& folder) const {
  folder_.ExpectOwner(run_);
  v1::SaveResult result;
  for (int layer = first_; layer < end_; ++layer) {
    *result.add_files() =
        WriteLayerFile(folder_.CheckpointPath(folder), LayerName(config_.model, layer), stage_->State(layer));
    FaultPoint("save", version_);
  }
  return result;
}

}  // namespace swarmflow::training
