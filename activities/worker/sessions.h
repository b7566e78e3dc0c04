#pragma once

#include <optional>

#include "activities/backends/backend.h"
#include "activities/storage/roots.h"
#include "common/net/address.h"
#include "common/net/credentials.h"
#include "swarmflow/worker.h"

namespace swarmflow::training {

struct SessionOptions {
  ClientOptions client;
  WorkerOptions worker;
  bool runs_workflows = true;
  // One for each device, and none unless the worker runs stages.
  std::vector<std::shared_ptr<const Backend>> backends;
  std::vector<fs::path> roots;
  Credentials credentials;
  // Each further device takes the next port, unless that is 0.
  Address listen;
  std::string advertise;
  std::string host;
  std::string zone;
  // These three are for each device. By default a device gets its share of the machine, which `sharers`
  // workers use.
  std::optional<int> cores;
  std::optional<std::uint64_t> memory;
  std::optional<std::uint64_t> host_memory;
  int sharers = 1;
  // From being asked to stop until the process has ended.
  Duration drain_timeout = std::chrono::seconds(10);
};

// Serves each device as a worker of its own. When all have been stopped, it ends the process.
[[noreturn]] void ServeSessions(const SessionOptions& options);

}  // namespace swarmflow::training
