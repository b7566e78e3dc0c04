#pragma once

// A checkpoint is a folder with one safetensors file for each layer, and a manifest that is written
// last. Without its manifest a folder does not count.

#include <memory>
#include <optional>

#include "activities/storage/safetensors.h"
#include "swarmflow/v1/stage.pb.h"
#include "workflows/model_shape.h"

namespace swarmflow::training {

// Writes and syncs one layer's weights and moments.
v1::LayerFile WriteLayerFile(const fs::path& folder, const std::string& layer,
                             const std::vector<TensorView>& tensors);

// Checks that every layer's file is there, writes the manifest, and returns its digest.
std::string WriteManifest(const fs::path& folder, const v1::SealInput& seal);

// Its methods throw DamagedCheckpoint, naming the file, for anything that is not as it was written.
class Checkpoint {
 public:
  // Reads the manifest, and checks its digest unless that is empty.
  explicit Checkpoint(fs::path folder, const std::string& manifest_sha256 = "");

  [[nodiscard]] const fs::path& Folder() const { return folder_; }
  [[nodiscard]] std::int64_t Step() const { return step_; }
  [[nodiscard]] const std::string& ManifestSha256() const { return manifest_sha256_; }
  [[nodiscard]] const Config& GetConfig() const { return config_; }

  // Checks the file's digest first.
  [[nodiscard]] std::unique_ptr<SafetensorsFile> OpenLayer(int layer) const;

  // Hands `write` one safetensors file with all the weights, and returns its digest. It holds nothing
  // that depends on the run's name, place or history.
  std::string Export(const std::function<void(std::string_view)>& write) const;

 private:
  fs::path folder_;
  std::int64_t step_ = 0;
  std::string manifest_sha256_;
  Config config_;
  std::vector<std::string> digests_;  // By layer.
};

// Checks that a run with `config` can go on from this checkpoint. Throws InputError.
Checkpoint OpenOrigin(const fs::path& folder, const Config& config);

// Checks that a file has these weights and nothing else. Throws InputError.
std::unique_ptr<SafetensorsFile> OpenInitialWeights(const fs::path& path,
                                                    const std::vector<ParameterShape>& shapes);

}  // namespace swarmflow::training
