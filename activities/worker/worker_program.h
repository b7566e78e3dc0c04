#pragma once

#include <functional>
#include <memory>

#include "activities/backends/backend.h"

namespace swarmflow::training {

// Gives a backend for each device of --device. Throws std::invalid_argument if one is not there.
using OpenBackends = std::function<Backends(const std::vector<std::string>& devices)>;

// What tells one worker program from another.
struct WorkerProgram {
  std::string name;
  std::string summary;
  std::string device_help;
  std::vector<std::string> default_devices;
  std::vector<std::string> default_roles;
  OpenBackends open;
};

// Parses the command line, serves until the process is told to stop, and gives the exit status.
int RunWorkerProgram(const WorkerProgram& program, int argc, char** argv);
// The same for swarmflow-worker, however it comes by its backend.
int RunTorchWorker(OpenBackends open, int argc, char** argv);

}  // namespace swarmflow::training
