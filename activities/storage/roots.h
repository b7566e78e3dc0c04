#pragma once

#include <vector>

#include "common/files.h"
#include "swarmflow/training/config.h"

namespace swarmflow::training {

// The folders and s3:// prefixes under which a worker's operator lets runs read and write.
class Roots {
 public:
  explicit Roots(const std::vector<fs::path>& roots);

  // Throws InputError unless every path in `config` is absolute and, with links followed, under a root.
  void Check(const Config& config) const;

  void CheckPath(std::string_view key, const fs::path& path) const;

 private:
  std::vector<fs::path> roots_;  // Of which "s3://" alone stands for every bucket.
};

}  // namespace swarmflow::training
