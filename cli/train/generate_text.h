#pragma once

#include <optional>
#include <string>

#include "common/files.h"

namespace swarmflow::cli {

struct GenerateOptions {
  std::string prompt;
  std::int64_t length = 200;
  double temperature = 0.8;
  std::int64_t top_k = 0;
  double top_p = 1;
  std::int64_t seed = 1;
  bool chat = false;
  std::string system;
  std::string tokenizer;
  fs::path worker;  // Empty means the swarmflow-worker beside this program.
};

struct Generated {
  std::int64_t step = 0;
  std::string text;  // What follows the prompt. It need not be UTF-8.
};

// Runs the model in a worker process of its own, from the checkpoint of `step` or the newest
// whole one.
Generated GenerateText(const fs::path& checkpoint_dir, std::optional<std::int64_t> step,
                       const GenerateOptions& options);

// Runs one of a worker program's commands for swarmctl, and gives what it prints. Its warnings go to standard
// error. An empty `worker` means the swarmflow-worker beside this program.
std::string AskWorker(const fs::path& worker, std::vector<std::string> arguments);

}  // namespace swarmflow::cli
