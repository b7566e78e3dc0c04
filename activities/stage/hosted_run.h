#pragma once

#include <thread>

#include "activities/stage/layer_loader.h"
#include "activities/stage/stage_runner.h"

namespace swarmflow::training {

// One run's part on a worker: its layers, the current placement's stage, and a snapshot that is being
// saved. The methods are the activities of stage.proto, and are safe on any thread.
class HostedRun {
 public:
  // Throws InputError if the run's paths are not allowed.
  HostedRun(v1::RunIdentity run, const WorkerResources& resources, Transport& transport);
  ~HostedRun();

  // Applies the last decision, and gives the layers that are then held.
  std::vector<std::uint32_t> ListHeldLayers(const v1::ListHeldLayersInput& input);
  void Follow(const v1::FollowInput& input, const std::stop_token& stop);
  void Load(const v1::LoadInput& input, const std::stop_token& stop);
  void Release(std::uint32_t placement);

  v1::SnapshotResult Snapshot(const v1::SnapshotInput& input, const std::stop_token& stop);
  v1::SaveResult Save(const std::string& folder);

  // Throws unless that placement's stage is loaded.
  [[nodiscard]] std::shared_ptr<StageRunner> Runner(std::uint32_t placement);
  [[nodiscard]] HeldLayers& Layers() { return *layers_; }
  [[nodiscard]] const v1::RunIdentity& Identity() const { return run_; }

 private:
  // A layer is either still to be written, or has its file.
  struct Copies {
    std::string folder;
    std::int64_t step = 0;
    std::mutex writing;
    std::map<int, std::shared_ptr<LayerSnapshot>> layers;
    v1::SaveResult written;
  };

  // Ends all that earlier placements were doing.
  void Begin(std::uint32_t placement);
  void StopWork(std::uint32_t placement);
  void CatchUp(const v1::FollowInput& input, const std::stop_token& stop);
  [[nodiscard]] LayerLoader Loader(std::uint32_t placement, std::stop_token stop);

  const v1::RunIdentity run_;
  const Config config_;
  InitialWeights initial_{config_, run_};
  const WorkerResources& resources_;
  Transport& transport_;
  const std::shared_ptr<HeldLayers> layers_;
  std::atomic<std::shared_ptr<Corpus>> corpus_;
  std::atomic<std::shared_ptr<Copies>> snapshot_;

  std::mutex mutex_;
  std::uint32_t placement_ = 0;
  std::shared_ptr<StageRunner> runner_;
  std::jthread follower_;
};

}  // namespace swarmflow::training
