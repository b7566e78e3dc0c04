#pragma once

#include <filesystem>
#include <format>
#include <map>
#include <ranges>
#include <thread>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

// Instantiates the formatting machinery here, once, which saves seconds in every file that uses it.
inline std::string SwarmflowPrecompiledFormat() { return std::format("{}{}{}", 1, 1.0, std::string()); }
