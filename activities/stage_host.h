#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "activities/stage_runner.h"
#include "swarmflow/worker.h"

namespace swarmflow::training {

// A worker's stages, one for each training that has placed layers on it.
class StageHost {
 public:
  // Takes tensors on `listen`, whose port is filled in if it is 0.
  StageHost(Address& listen, const Credentials& credentials, const Roots& roots);
  ~StageHost();

  // Registers the stage activities. The host must outlive the worker's Run.
  void Serve(Worker& worker);

 private:
  using Runners = std::map<std::string, std::shared_ptr<StageRunner>>;

  std::shared_ptr<StageRunner> Find(const std::string& training_id, bool create);
  void Admit(const v1::StageKey& stage, StageRunner::JobKey key, StageRunner::Request request,
             StageRunner::Attempt attempt);
  void DropIdleRunners(const std::stop_token& stop);

  const Roots& roots_;
  std::mutex mutex_;
  Runners runners_;
  std::unique_ptr<Transport> transport_;
  std::jthread janitor_;
};

}  // namespace swarmflow::training
