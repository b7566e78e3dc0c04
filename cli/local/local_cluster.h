#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/process.h"
#include "swarmflow/client.h"

namespace swarmflow::cli {

// A `swarmflow-server dev` and workers, as child processes that end with this one. Their data and logs
// lie in one folder. Use it from one long-lived thread.
class LocalCluster {
 public:
  struct Options {
    fs::path folder;
    fs::path programs = SiblingProgram("");
    std::vector<std::string> server_flags;
    std::vector<std::string> worker_flags;
    std::vector<std::string> worker_environment;
    fs::path worker_program;  // In place of swarmflow-worker.
  };

  // Starts the server on a free port, and waits until it is ready.
  explicit LocalCluster(Options options);
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;
  // Kills the workers, and stops the server in good order.
  ~LocalCluster();

  [[nodiscard]] const std::string& ServerAddress() const { return address_; }
  // Empty if the server has no web page.
  [[nodiscard]] std::string PageUrl() const;
  [[nodiscard]] Client MakeClient(Duration patience = std::chrono::seconds(60)) const;

  // These replace a process that has the same name. The server keeps its address.
  void StartServer();
  void StartWorker(const std::string& name, const std::vector<std::string>& more_flags = {});
  // Lets them hand their layers over, which saves a checkpoint.
  void StopWorkers(Duration patience);

  // Waits until the server lists every worker that has been started. Throws if one exits instead.
  void AwaitWorkers();

  // Starts again what has been killed, and returns its names. Throws if a process has ended by itself,
  // with the last line of its log.
  std::vector<std::string> Revive();

  Process& Server() { return *server_; }
  std::map<std::string, std::unique_ptr<Process>>& Workers() { return workers_; }
  [[nodiscard]] fs::path LogOf(const std::string& name) const {
    return options_.folder / "logs" / (name + ".log");
  }
  [[nodiscard]] fs::path ServerFolder() const { return options_.folder / "server"; }

 private:
  std::unique_ptr<Process> Launch(const std::string& name, const fs::path& program,
                                  std::vector<std::string> arguments,
                                  std::vector<std::string> environment) const;
  [[noreturn]] void ThrowEnded(const std::string& name, int status) const;

  Options options_;
  std::string address_ = "127.0.0.1:0";
  std::unique_ptr<Process> server_;
  std::map<std::string, std::unique_ptr<Process>> workers_;
};

// A stop signal came before the work was done.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

}  // namespace swarmflow::cli
