#pragma once

#include <cstdint>
#include <string>

#include "common/files.h"

namespace swarmflow::training {

struct Sampling {
  std::string prompt;
  std::int64_t length = 200;
  double temperature = 0.8;  // 0 always takes the likeliest byte.
  std::int64_t seed = 1;
};

// The bytes that a checkpoint's model writes after the prompt. Equal arguments give equal bytes.
std::string Generate(const fs::path& checkpoint_folder, const Sampling& sampling);

}  // namespace swarmflow::training
