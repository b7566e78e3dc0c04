#pragma once

#include <vector>

#include "common/files.h"
#include "swarmflow/training/config.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// The folders and s3:// prefixes under which a worker's operator lets runs read and write.
class Roots {
 public:
  explicit Roots(const std::vector<fs::path>& roots);

  // Throws InputError unless every path in `config` is absolute and, with links followed, under a root.
  void Check(const Config& config) const;

  // The run's configuration, once all its paths have been checked.
  [[nodiscard]] Config Allowed(const v1::RunIdentity& run) const;

  void CheckPath(std::string_view key, const fs::path& path) const;

 private:
  // These may also be on the hub.
  void CheckModel(std::string_view key, const fs::path& path) const;
  void CheckWithin(std::string_view key, const fs::path& real) const;

  std::vector<fs::path> roots_;  // A bare "s3://" stands for every bucket.
};

}  // namespace swarmflow::training
