#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <coroutine>
#include <deque>
#include <expected>
#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <print>
#include <random>
#include <ranges>
#include <set>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/generated_message_reflection.h>
#include <google/protobuf/map_field.h>
#include <google/protobuf/message.h>
#include <spdlog/spdlog.h>
#include <nlohmann/json.hpp>

// Instantiates the formatting machinery here, once, which saves seconds in every file that uses it.
inline std::string SwarmflowPrecompiledFormat() { return std::format("{}{}{}", 1, 1.0, std::string()); }
