#pragma once

// Reading a run's checkpoints from this machine. These take the checkpoint of `step`, or else the newest
// that is whole, and name on standard error each damaged one that they pass over.

#include <optional>
#include <string>

#include "common/files.h"

namespace swarmflow::cli {

struct Exported {
  std::int64_t step = 0;
  std::string sha256;
};

// Replaces `file` only with a whole export.
Exported ExportWeights(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const fs::path& file);

struct GenerateOptions {
  std::string prompt;
  std::int64_t length = 200;
  double temperature = 0.8;
  std::int64_t seed = 1;
};

struct Generated {
  std::int64_t step = 0;
  std::string text;  // What follows the prompt. It need not be UTF-8.
};

// Runs the model in a swarmflow-worker process of its own.
Generated GenerateText(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const GenerateOptions& options);

}  // namespace swarmflow::cli
