#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "activities/stage/hosted_run.h"
#include "swarmflow/worker.h"

namespace swarmflow::training {

// The runs that have placed layers on one device of a worker, and the memory that they share. A stage's
// thread may outlive any call, so a host lives until its process exits.
class StageHost {
 public:
  // Takes tensors on `listen`, whose port is filled in if it is 0.
  StageHost(ClientOptions client, WorkerResources resources, Address& listen, const Credentials& credentials);

  // Registers the activities that concern layers.
  void Serve(Registry& registry);

  // Asks each run to take its layers away, and waits for that, up to `patience`.
  void HandOver(Duration patience);

  [[nodiscard]] const WorkerResources& Resources() const { return resources_; }
  [[nodiscard]] const std::string& Instance() const { return instance_; }

 private:
  using RunKey = std::pair<std::string, std::uint32_t>;  // The training id and the island.
  struct ReservedRun {
    std::shared_ptr<HostedRun> run;
    Memory memory;
  };

  void ServeJoining(Registry& registry);
  void ServePlacing(Registry& registry);
  void ServeSteps(Registry& registry);
  void ServeIslands(Registry& registry);
  // As the backend gives it. A worker is checked often, and a probe is dear.
  std::string ArithmeticFor(const v1::RunIdentity& run, const Config& config);

  std::shared_ptr<HostedRun> Open(const v1::RunIdentity& run, std::uint32_t island);
  // `named` has a training id and an island. Throws a kNotHeld failure if that is not here.
  std::shared_ptr<HostedRun> Find(const auto& named);
  std::map<RunKey, ReservedRun> Runs();
  Memory MemoryFor(const std::string& training_id);
  void Reserve(const v1::StageKey& key, Memory memory);
  void Drop(const RunKey& key);
  void DropEndedRuns();

  const Client client_;
  const WorkerResources resources_;
  std::mutex kinds_mutex_;
  std::map<std::string, std::string> kinds_;  // By run.
  const std::string instance_;
  std::recursive_mutex mutex_;
  std::map<RunKey, ReservedRun> runs_;
  std::atomic<bool> leaving_ = false;
  std::unique_ptr<Transport> transport_;
  std::jthread cleaner_;
};

}  // namespace swarmflow::training
