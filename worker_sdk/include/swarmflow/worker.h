#pragma once

#include <functional>
#include <map>
#include <stop_token>
#include <string>

#include "swarmflow/client.h"
#include "swarmflow/registry.h"

namespace swarmflow {

struct WorkerOptions {
  // The worker gets only the queue's tasks whose types it has registered.
  std::string task_queue{};
  // For people to read. Empty means HOST:PID.
  std::string name{};
  // Shown by Client::Workers.
  std::map<std::string, std::string> labels{};
  // How many activities the worker takes from the queue at once, and the most threads that it runs them on.
  std::uint32_t activity_slots = 100;
  // How many workflow tasks the worker takes at once. It does them one at a time, and holding many lets the
  // server commit them in batches. A run holds no slot between its tasks.
  std::uint32_t workflow_slots = 128;
  // How many runs are kept in memory between tasks. With 0, every task replays its run's whole history.
  std::size_t cached_runs = 1000;
  // How long the worker's tasks may go on after a stop is requested.
  Duration shutdown_grace = std::chrono::seconds(10);
  // Workflow code that holds its thread this long fails its task, and other runs get another thread.
  // Zero turns the check off, as for a debugger.
  Duration blocked_after = std::chrono::seconds(5);
  // Called on a thread of its own when a stop is requested. The worker serves as usual until the callback
  // returns, so the callback can hand over the worker's state. The callback must not throw.
  std::function<void()> before_stop{};
  // Names the version of the worker's code, for Registry::Pin and Client::SetBuildRouting.
  std::string build_id{};
  // Serves the process's Prometheus metrics at http://HOST:PORT/metrics while Run lasts. They have no
  // authentication, so only this account and root may read them, on loopback, unless they are public.
  std::string metrics_address{};
  bool public_metrics = false;
};

// Runs workflows and activities for one task queue. Register everything, then call Run.
class Worker : public Registry {
 public:
  Worker(Client client, WorkerOptions options) : client_(std::move(client)), options_(std::move(options)) {}

  // Serves until a stop is requested, through `stop` or by Client::DrainWorker, reconnecting for as long as
  // it takes. The worker then takes no new tasks, and lets its current tasks finish. After `shutdown_grace`
  // it gives the rest back to the server, asks them to stop, and waits for those that have threads. Throws
  // RpcError if the server refuses the worker, as for an unknown namespace, and std::invalid_argument for
  // options that do not fit.
  void Run(const std::stop_token& stop);
  // Like Run above, but serves until SIGINT or SIGTERM. A second signal kills the process.
  void Run();

 private:
  Client client_;
  WorkerOptions options_;
};

}  // namespace swarmflow
