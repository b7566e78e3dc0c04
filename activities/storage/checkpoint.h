#pragma once

// A checkpoint is a folder with one safetensors file for each layer, and a manifest that is written
// last. Without its manifest a folder does not count.

#include <memory>
#include <optional>

#include <map>
#include "activities/storage/safetensors.h"
#include "swarmflow/v1/stage.pb.h"
#include "training_sdk/manifest.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {

// With islands, a layer's file has only the shared weights. Their momentum has a file too, and so has each
// island's copy of the layer.
std::string MomentumFileName(const ModelConfig& model, int layer);
std::string IslandFileName(const ModelConfig& model, std::uint32_t island, int layer);

// Writes and syncs one layer's weights and moments. `produce` hands its argument the bytes of a safetensors
// file.
v1::LayerFile WriteLayerFile(
    const fs::path& folder, const std::string& layer,
    const std::function<void(const std::function<void(std::string_view)>&)>& produce);

// Checks that every layer's file is there, writes the manifest, and returns its digest.
std::string WriteManifest(const fs::path& folder, const v1::CommitCheckpointInput& commit);

// Reads a stored checkpoint. Its methods throw DamagedCheckpoint, naming the file, for anything that is not
// as it was written.
class Checkpoint {
 public:
  // Reads the manifest, and checks its digest unless that is empty.
  explicit Checkpoint(fs::path folder, const std::string& manifest_sha256 = "");

  [[nodiscard]] const fs::path& Folder() const { return folder_; }
  [[nodiscard]] std::int64_t Step() const { return step_; }
  [[nodiscard]] const std::string& ManifestSha256() const { return manifest_sha256_; }
  [[nodiscard]] const Config& GetConfig() const { return config_; }
  [[nodiscard]] const std::string& TrainingId() const { return training_id_; }
  // The fingerprint of the training data. Release 0.1 did not record it.
  [[nodiscard]] const std::optional<v1::Fingerprint>& Data() const { return data_; }
  // With LoRA: that of the frozen weights, which lie in the run's folder.
  [[nodiscard]] const v1::Fingerprint& Base() const { return base_; }
  // With examples: the step at which their first epoch began.
  [[nodiscard]] std::optional<std::int64_t> FirstEpochStep() const { return first_epoch_step_; }
  // Whether the checkpoint was saved during a rollback, before the run reached the rollback's target step.
  [[nodiscard]] bool Provisional() const { return provisional_; }

  // Checks the file's digest first.
  [[nodiscard]] std::unique_ptr<SafetensorsFile> OpenLayer(int layer) const;
  [[nodiscard]] std::unique_ptr<SafetensorsFile> OpenFile(const std::string& name) const;

  // Checks every file's digest. Verify and Export hold a few MiB at a time, however large the model is.
  void Verify() const;

  // Streams one safetensors file with all the trained weights to `write`, and returns its digest. The file
  // holds nothing that depends on the run's name, location or history. If this throws, discard what was
  // written.
  std::string Export(const std::function<void(std::string_view)>& write) const;

 private:
  [[nodiscard]] fs::path PathOf(int layer) const;
  void ExpectDigest(const std::string& name, const std::string& sha256) const;

  fs::path folder_;
  std::int64_t step_ = 0;
  std::string manifest_sha256_;
  Config config_;
  std::string training_id_;
  std::optional<v1::Fingerprint> data_;
  v1::Fingerprint base_;
  std::optional<std::int64_t> first_epoch_step_;
  bool provisional_ = false;
  std::map<std::string, std::string> digests_;  // By the file's name.
};

// Refuses a configuration that the checkpoint's weights do not fit. Throws InputError.
void ExpectSameModel(const Checkpoint& checkpoint, const Config& config);

// Refuses a run of islands that would end one step after this checkpoint. Throws InputError.
void ExpectStepsToAverage(const Checkpoint& origin, const Config& config);

// Checks that a run with `config` can go on from this checkpoint. Throws InputError.
Checkpoint OpenOrigin(const fs::path& folder, const Config& config);

// Lists the keys of `model` that matter to the weights and that differ between `trained` and `model`.
std::vector<std::string> ModelDifferences(const ModelConfig& trained, const ModelConfig& model);

}  // namespace swarmflow::training
