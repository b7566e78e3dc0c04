#pragma once

#include <CLI/CLI.hpp>

namespace swarmflow {

// Thrown by a command that has already printed its message, to end the program with this status.
struct ExitStatus {
  int value;
};

// Parses the arguments and runs the chosen command's callback. Returns 0 for success, 1 if the command
// threw and 2 for wrong usage, having printed one line about it.
int RunCommandLine(CLI::App& app, int argc, char** argv);

// These validators accept one HOST:PORT, and a comma-separated list of them, respectively.
CLI::Validator AddressValidator();
CLI::Validator AddressListValidator();

}  // namespace swarmflow
