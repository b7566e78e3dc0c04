#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/files.h"
#include "common/time.h"

namespace swarmflow {

struct ProcessOptions {
  // The program's path and its arguments. No shell is involved.
  std::vector<std::string> command;
  // Files to append standard output and standard error to. Empty means that the child inherits the stream.
  fs::path output;
  fs::path errors;
  // "NAME=value" entries to add to our environment.
  std::vector<std::string> environment;
  // Stops the child when the Process is destroyed, and when the thread that started it ends in any way.
  int death_signal = SIGKILL;
  // Runs in the child before the program does, and may make only async-signal-safe calls.
  std::function<void()> prepare;
};

// A child process, in a process group of its own so that the terminal's Ctrl-C reaches only us.
class Process {
 public:
  explicit Process(const ProcessOptions& options);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t Id() const { return id_; }

  // Does nothing once the process has been seen to end, because its id may have been reused.
  void Signal(int signal) const;

  // The exit status, or 128 plus the signal that killed it. Empty if it still runs after `patience`.
  std::optional<int> WaitFor(Duration patience);
  int Wait();
  bool Running() { return !WaitFor(Duration(0)); }

  // Sends `signal`, then SIGKILL if `patience` runs out, and waits for the end.
  void Stop(int signal = SIGTERM, Duration patience = std::chrono::seconds(10));

 private:
  void Reap(int flags);

  pid_t id_ = 0;
  int death_signal_;
  std::optional<int> status_;
};

// The path of a program that is installed beside this one.
fs::path SiblingProgram(std::string_view name);

// An entry for ProcessOptions::environment: our PATH, and after it the folder of this program.
std::string PathWithSiblings();

struct ProgramOutput {
  int status = 0;
  std::string output;
  std::string errors;
};

// Runs a program to its end.
ProgramOutput RunProgram(std::vector<std::string> command, std::vector<std::string> environment = {});

// The last line that is not blank, without the "error: " that our programs begin it with.
std::string_view ErrorIn(std::string_view log);

std::vector<pid_t> ChildrenOf(pid_t parent);

}  // namespace swarmflow
