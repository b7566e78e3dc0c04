#pragma once

#include <functional>

#include <nlohmann/json.hpp>

#include "common/files.h"

namespace swarmflow::bench {

// One line of the benchmark's output.
using Figures = nlohmann::ordered_json;

// Measures `runs` times, and gives the median of each number that the first run has.
Figures Medians(int runs, const std::function<Figures(int run)>& measure);

// How many times as good as `theirs` our value of that figure is.
double RatioOf(const std::string& name, double ours, double theirs);

// Runs a peer from bench/peers, and adds its figure `name` to ours as `PEER.name`, with the ratio by which
// ours is better as `PEER.name.ratio`. Without a script it does nothing, and if the peer fails it only warns.
void AddPeer(Figures& ours, const fs::path& script, const std::string& peer, const std::string& workload,
             const std::vector<std::string>& names);

// Measures again with 2 ms added to each commit, as on a network disk. Adds that figure as `slow-disk.name`,
// and its quotient with ours as `slow-disk.name.factor`.
void AddSlowDisk(Figures& ours, const std::string& name, const std::function<Figures()>& measure);

// Of a process and of all that descend from it.
double TreeCpuMs(pid_t pid);
double TreePssMib(pid_t pid);

}  // namespace swarmflow::bench
