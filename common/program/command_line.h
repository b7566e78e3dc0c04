#pragma once

#include <CLI/CLI.hpp>

namespace swarmflow {

// Thrown by a command to end the program with this status, having said what there is to say.
struct ExitStatus {
  int value;
};

// Parses the arguments and runs the chosen command's callback. Returns 0 for success, 1 if the command
// threw and 2 for wrong usage, having printed one line about it.
int RunCommandLine(CLI::App& app, int argc, char** argv);

// Accept HOST:PORT, and several of them with commas between.
CLI::Validator AddressValidator();
CLI::Validator AddressListValidator();

}  // namespace swarmflow
