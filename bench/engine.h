#pragma once

#include "bench/delay_proxy.h"
#include "bench/figures.h"
#include "bench/workloads.h"
#include "server/postgres/private_postgres.h"

namespace swarmflow::bench {

// A warmed-up engine. The server, its PostgreSQL, the workflow worker, the activity worker and this client
// are separate processes, and every commit is synced.
class EngineBench {
 public:
  struct Options {
    bool local = false;  // One worker runs the workflows, and their activities as local ones.
    std::chrono::microseconds database_round_trip{};
  };

  explicit EngineBench(const fs::path& parent) : EngineBench(parent, {}) {}
  EngineBench(const fs::path& parent, const Options& options);

  // "chain", "fanout", "many" or "pipeline".
  Figures Measure(const std::string& name);

  // Gives its id, when it has ended.
  std::string Run(Workflow<void(int)> workflow, int size) const;
  // `count` workers with that role, in one process.
  [[nodiscard]] std::unique_ptr<Process> StartWorkers(const std::string& role, int count) const;
  // Gives what psql prints.
  std::string Sql(const std::string& statement) const;

  [[nodiscard]] const Client& GetClient() const { return client_; }

 private:
  // Returns the server's address.
  std::string StartServer(std::chrono::microseconds database_round_trip);
  [[nodiscard]] double ServerCpuMs() const;
  // Workflows of 3 activities, 64 at a time.
  void RunMany(int count) const;
  [[nodiscard]] std::vector<double> TakeCalls() const;

  ScratchFolder folder_;
  const char* queue_;
  server::PrivatePostgres postgres_;
  std::optional<DelayProxy> proxy_;
  std::unique_ptr<Process> server_;
  std::string address_;
  Client client_;
  std::vector<std::unique_ptr<Process>> workers_;
};

// What StartWorkers runs, until it is told to stop.
void ServeAs(const std::string& role, int count, const std::string& address);

// "growth-fanout", "growth-replay", "growth-workers" or "growth-list": the cost of one item, and that at ten
// times the size.
Figures MeasureGrowth(const fs::path& folder, const std::string& name, int runs);

}  // namespace swarmflow::bench
