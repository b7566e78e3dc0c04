#pragma once

#include <functional>

#include <nlohmann/json.hpp>

#include "common/files.h"

namespace swarmflow::bench {

// One line of the benchmark's output.
using Figures = nlohmann::ordered_json;

// Measures `runs` times, and gives the median of each number.
Figures Medians(int runs, const std::function<Figures()>& measure);

// Runs a peer from bench/peers, and adds its figure `name` to ours as `PEER.name`, with the ratio by which
// ours is better as `PEER.name.ratio`.
void AddPeer(Figures& ours, const fs::path& script, const std::string& peer, const std::string& workload,
             const std::vector<std::string>& names);

// Of a process and of all that descend from it.
double TreeCpuMs(pid_t pid);
double TreePssMib(pid_t pid);

}  // namespace swarmflow::bench
