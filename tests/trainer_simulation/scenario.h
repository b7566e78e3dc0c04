#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace swarmflow::trainer_simulation {

struct Outcome {
  std::vector<std::string> violations;
  std::map<std::string, int> incidents;  // How often each kind of fault or command came.
  std::string story;                     // Those, in order, and the run's events.
};

// Trains once. The seed decides the configuration, the machines, the faults and the operator's commands.
Outcome Simulate(std::uint64_t seed);

}  // namespace swarmflow::trainer_simulation
