#pragma once

#include <functional>
#include <memory>

#include "activities/backends/backend.h"

namespace swarmflow::training {

using Backends = std::vector<std::shared_ptr<const Backend>>;

// What tells one worker program from another.
struct WorkerProgram {
  std::string name;
  std::string summary;
  std::string device_help;
  std::vector<std::string> default_devices;
  std::vector<std::string> default_roles;
  // Gives a backend for each device of --device. Throws std::invalid_argument if one is not there.
  std::function<Backends(const std::vector<std::string>& devices)> open;
};

// Parses the command line, serves until the process is told to stop, and gives the exit status.
int RunWorkerProgram(const WorkerProgram& program, int argc, char** argv);

}  // namespace swarmflow::training
