#pragma once

#include <thread>

#include "activities/stage/islands/outer_exchange.h"
#include "activities/stage/layer_loader.h"
#include "activities/stage/stage_runner.h"

namespace swarmflow::training {

// The part of a run, or of one of its islands, on a worker: its layers, the current placement's stage, and a
// snapshot that is being saved. The methods are the activities of stage.proto, and are safe on any thread.
class HostedRun {
 public:
  // Throws InputError if the run's paths are not allowed.
  HostedRun(v1::RunIdentity run, std::uint32_t island, const WorkerResources& resources,
            Transport& transport);
  ~HostedRun();

  // Applies the last decision, and gives the layers and the lanes that are then held.
  v1::ListHeldLayersResult ListHeldLayers(const v1::ListHeldLayersInput& input);
  void Follow(const v1::FollowInput& input, const std::stop_token& stop);
  void Load(const v1::LoadInput& input, const std::stop_token& stop);
  void Release(std::uint32_t placement);

  v1::SnapshotResult Snapshot(const v1::SnapshotInput& input, const std::stop_token& stop);
  v1::SaveResult Save(const std::string& folder);
  [[nodiscard]] OuterExchange Exchange(const v1::OuterGradientInput& input, std::stop_token stop);

  // Throws unless that placement's stage is loaded.
  [[nodiscard]] std::shared_ptr<StageRunner> Runner(std::uint32_t placement);
  [[nodiscard]] HeldLayers& Layers() { return *layers_; }
  [[nodiscard]] const v1::RunIdentity& Identity() const { return run_; }

 private:
  // A layer has either its snapshot or its files.
  struct Copies {
    std::string folder;
    std::int64_t step = 0;
    bool in_place = false;
    std::mutex writing;
    std::map<int, std::shared_ptr<LayerSnapshot>> layers;
    std::set<int> shared_layers;
    v1::SaveResult written;
  };

  // Ends all that earlier placements were doing. Both give the stage that they have stopped, if any.
  std::shared_ptr<StageRunner> Begin(std::uint32_t placement);
  std::shared_ptr<StageRunner> StopWork(std::uint32_t placement);
  // Gives the lanes that it keeps.
  v1::KeptLanes KeepLanes(const v1::ListHeldLayersInput& input, StageRunner* stopped);
  void CatchUp(const v1::FollowInput& input, const std::stop_token& stop);
  [[nodiscard]] LayerLoader Loader(std::uint32_t placement, std::stop_token stop);

  const v1::RunIdentity run_;
  const std::uint32_t island_;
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
  std::optional<FinishedLanes> finished_lanes_;  // Between two runners.
  std::jthread follower_;
};

}  // namespace swarmflow::training
