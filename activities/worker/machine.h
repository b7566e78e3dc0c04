#pragma once

#include <cstdint>
#include <filesystem>

namespace swarmflow::training {

// What this process may use: the least that the machine, its affinity and each control group above it allow.
// `root` stands for "/".
int UsableCores(const std::filesystem::path& root = "/");
std::uint64_t UsableMemory(const std::filesystem::path& root = "/");

}  // namespace swarmflow::training
