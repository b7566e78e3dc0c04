#pragma once

#include <mutex>

#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

// The file of weights that a run starts from. With LoRA, the frozen ones come from it for the whole run. Safe
// on any thread. It throws InputError or std::system_error.
class InitialWeights {
 public:
  // Neither opens the file yet.
  InitialWeights(const Config& config, const v1::RunIdentity& run);
  explicit InitialWeights(const Checkpoint& checkpoint);

  // Reads one tensor by its range, having checked that the file is as the run first saw it. A tied head's map
  // is the embedding.
  [[nodiscard]] std::string Read(const ParameterShape& shape);
  // The file, checked in the same way.
  [[nodiscard]] std::shared_ptr<Ranges> Open() { return Opened()->file; }

 private:
  struct File {
    std::shared_ptr<Ranges> file;
    SafetensorsIndex index;
  };

  std::shared_ptr<const File> Opened();

  const fs::path path_;
  const v1::Fingerprint fingerprint_;
  const bool tied_;
  std::mutex mutex_;
  std::shared_ptr<const File> opened_;
};

// A file that is read tensor by tensor.
struct WeightsFile {
  std::unique_ptr<Ranges> file;
  SafetensorsIndex index;
};

// Checks that a file has these weights and nothing else. Throws InputError.
WeightsFile OpenInitialWeights(const fs::path& path, const std::vector<ParameterShape>& shapes);

}  // namespace swarmflow::training
