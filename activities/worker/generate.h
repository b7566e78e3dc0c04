#pragma once

#include <cstdint>
#include <string>

#include "activities/backends/backend.h"
#include "activities/storage/checkpoint.h"

namespace swarmflow::training {

struct Sampling {
  std::string prompt;
  std::int64_t length = 200;
  double temperature = 0.8;  // 0 always takes the likeliest token.
  std::int64_t top_k = 0;    // 0 allows them all.
  double top_p = 1;
  std::int64_t seed = 1;
  bool chat = false;  // The prompt is a user's message, and the text is the answer.
  std::string system;
  std::string tokenizer;  // In place of the run's.
};

// The whole model, as one stage.
std::unique_ptr<Stage> LoadModel(const Backend& backend, const Config& config, const Checkpoint& checkpoint);

// The text that a checkpoint's model writes after the prompt, up to its end of text. Equal arguments give
// equal bytes.
std::string Generate(const Backend& backend, const fs::path& checkpoint_folder, const Sampling& sampling);

}  // namespace swarmflow::training
