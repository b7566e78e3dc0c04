// swarmflow-stage-host BACKEND... -- [FLAGS]: the stage host, with a backend that runs as its child.
#include <algorithm>
#include <filesystem>
#include <iostream>

#include "activities/backends/child/child_backend.h"
#include "activities/worker/worker_program.h"

int main(int argc, char** argv) {
  namespace training = swarmflow::training;
  char** const divider = std::find(argv, argv + argc, std::string_view("--"));
  if (divider == argv + argc || divider == argv + 1) {
    std::cerr
        << "Usage: swarmflow-stage-host BACKEND_PATH [ARGUMENT]... -- [FLAG]...\n"
           "The flags are those of swarmflow-worker. docs/internals/backends.md says what a backend does.\n";
    return 2;
  }
  const std::vector<std::string> command(argv + 1, divider);
  const auto open = [&](const std::vector<std::string>& devices) {
    training::Backends backends;
    for (const std::string& device : devices.empty() ? std::vector<std::string>{""} : devices)
      backends.push_back(training::StartChildBackend(command, device));
    return backends;
  };
  return training::RunWorkerProgram(
      {.name = std::filesystem::path(argv[0]).filename(),
       .summary = "A Swarmflow worker: runs the stages that training workflows place on it.",
       .device_help = "Where to compute, such as cpu, tpu:N or cuda:N (default: the backend's first device)",
       .default_roles = {"stages"},
       .open = open},
      static_cast<int>(argv + argc - divider), divider);
}
