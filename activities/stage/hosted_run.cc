#include "activities/stage/hosted_run.h"

#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"
#include "activities/stage/islands/outer_files.h"
#include "activities/storage/overlap.h"
#include "activities/storage/run_folder.h"
#include "common/log.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {
namespace {

constexpr std::chrono::milliseconds kFollowInterval{100};
// The placement that a worker follows for may never come.
constexpr double kLongestFollowSeconds = 600;

}  // namespace

HostedRun::HostedRun(v1::RunIdentity run, std::uint32_t island, const WorkerResources& resources,
                     Transport& transport)
    : run_(std::move(run)),
      island_(island),
      config_(resources.roots.Allowed(run_)),
      resources_(resources),
      transport_(transport),
      layers_(std::make_shared<HeldLayers>(config_)) {
  if (island >= config_.islands.count) throw std::invalid_argument("the run has no such island");
}

HostedRun::~HostedRun() { StopWork(placement_); }

std::shared_ptr<StageRunner> HostedRun::Begin(std::uint32_t placement) {
  resources_.backend.PrepareThread(config_);
  const std::scoped_lock lock(mutex_);
  if (placement < placement_) throw StalePlacement(placement);
  if (placement == placement_) return nullptr;
  layers_->Fence(placement);
  return StopWork(std::exchange(placement_, placement));
}

std::shared_ptr<StageRunner> HostedRun::StopWork(std::uint32_t placement) {
  follower_.request_stop();
  if (runner_) runner_->Abandon(std::make_exception_ptr(StalePlacement(placement)));
  return std::exchange(runner_, nullptr);
}

LayerLoader HostedRun::Loader(std::uint32_t placement, std::stop_token stop) {
  v1::StageKey key;
  key.set_placement(placement);
  key.set_island(island_);
  return {run_, config_, resources_, transport_, *layers_, initial_, key, std::move(stop)};
}

v1::KeptLanes HostedRun::KeepLanes(const v1::ListHeldLayersInput& input, StageRunner* stopped) {
  std::optional<FinishedLanes> finished;
  try {
    if (stopped != nullptr && input.keep_lanes_since() != 0) finished = stopped->TakeFinishedLanes();
  } catch (const std::exception& error) {
    // They can be computed again, whereas a listing that fails would lose the layers.
    Log().warn("run {}: cannot keep the lanes of its step: {}", run_.workflow_id(), error.what());
  }
  const std::scoped_lock lock(mutex_);
  if (input.key().placement() != placement_) return {};
  if (finished) finished_lanes_ = std::move(finished);
  if (finished_lanes_ && input.keep_lanes_since() != 0 &&
      finished_lanes_->placement >= input.keep_lanes_since() &&
      finished_lanes_->weights.lineage() == input.weights().lineage() &&
      finished_lanes_->weights.version() == input.weights().version())
    return finished_lanes_->which;
  finished_lanes_.reset();
  return {};
}

v1::ListHeldLayersResult HostedRun::ListHeldLayers(const v1::ListHeldLayersInput& input) {
  const std::uint32_t placement = input.key().placement();
  v1::ListHeldLayersResult held;
  if (const v1::KeptLanes kept = KeepLanes(input, Begin(placement).get()); !kept.lanes().empty())
    *held.mutable_kept() = kept;
  layers_->Trim(placement, input.weights().lineage(), 0, LayerCount(config_.model));

  for (int layer = 0; layer < LayerCount(config_.model); ++layer) {
    if (input.has_decision()) layers_->Apply(placement, layer, input.decision());
    const std::shared_ptr<LayerState> state = layers_->Find(layer, input.weights());
    if (state && state->Finite()) {
      held.add_layers(layer);
    } else if (state) {
      layers_->Put(placement, layer, {}, {});
    }
  }
  return held;
}

void HostedRun::CatchUp(const v1::FollowInput& input, const std::stop_token& stop) {
  std::set<std::uint32_t> wanted;
  for (const v1::Holder& source : input.sources()) wanted.insert_range(source.layers());
  for (const std::uint32_t layer : wanted) {
    Loader(input.key().placement(), stop)
        .CatchUp(static_cast<int>(layer), input.lineage(), input.sources(), /*follows=*/true);
    FaultPoint("follow", 0);
  }
}

void HostedRun::Follow(const v1::FollowInput& input, const std::stop_token& stop) {
  Begin(input.key().placement());
  CatchUp(input, stop);
  const std::scoped_lock lock(mutex_);
  if (placement_ != input.key().placement()) return;
  follower_ = std::jthread([this, input](const std::stop_token& ended) {
    resources_.backend.PrepareThread(config_);
    try {
      for (const Stopwatch watch; !ended.stop_requested() && watch.Seconds() < kLongestFollowSeconds;) {
        CatchUp(input, ended);
        std::this_thread::sleep_for(kFollowInterval);
      }
    } catch (const std::exception& error) {
      Log().debug("stopped following run {}: {}", run_.workflow_id(), error.what());
    }
  });
}

void HostedRun::Load(const v1::LoadInput& input, const std::stop_token& stop) {
  const std::uint32_t placement = input.key().placement();
  const auto first = static_cast<int>(input.first_layer());
  const auto end = static_cast<int>(input.end_layer());
  const bool has_head = end == LayerCount(config_.model);
  if (first < 0 || first >= end || end > LayerCount(config_.model) || input.first_lane() > input.end_lane() ||
      input.end_lane() > LaneCount(config_.batch)) {
    throw std::invalid_argument("the run has no such layers or lanes");
  }
  if ((first == 0) != input.previous_address().empty() || has_head != input.next_address().empty())
    throw std::invalid_argument("a stage must have a neighbour on each side that is not an end of the model");
  if (config_.SharesTiedWeight() && first == 0 && has_head != input.head_address().empty())
    throw std::invalid_argument("a tied embedding must be told where the head is");

  Begin(placement);
  // This comes first, so that two lineages never need room at once.
  layers_->Trim(placement, input.weights().lineage(), 0, LayerCount(config_.model));
  const bool reads = first == 0 || has_head || run_.tokens().rows() > 0;
  std::shared_ptr<Corpus> corpus = reads ? corpus_.load() : nullptr;
  if (!corpus && reads) corpus = std::make_shared<Corpus>(config_, run_);
  std::vector<std::shared_ptr<LayerState>> states;
  for (int layer = first; layer < end; ++layer) states.push_back(Loader(placement, stop).Load(layer, input));

  const std::scoped_lock lock(mutex_);
  if (placement != placement_) throw StalePlacement(placement);
  if (runner_) return;  // This is a repeat.
  corpus_ = corpus;
  runner_ = std::make_shared<StageRunner>(
      input, config_, resources_.backend,
      std::make_unique<StageWork>(input, config_, resources_.backend, layers_, states, corpus,
                                  std::exchange(finished_lanes_, std::nullopt)),
      transport_);
  StageRunner::Start(runner_, std::max(resources_.cores / static_cast<int>(config_.threads), 1));
  Log().info("run {}: holding {}{} at step {}, in placement {}", run_.workflow_id(),
             LayerNames(config_.model, first, end),
             config_.islands.On() ? std::format(" of island {}", island_) : "", input.weights().version(),
             placement);
}

void HostedRun::Release(std::uint32_t placement) {
  Begin(placement);
  layers_->Trim(placement, 0, 0, 0);
  const std::scoped_lock lock(mutex_);
  if (placement != placement_) return;
  StopWork(placement);
  finished_lanes_.reset();
  corpus_ = nullptr;
  snapshot_ = nullptr;
}

v1::SnapshotResult HostedRun::Snapshot(const v1::SnapshotInput& input, const std::stop_token& stop) {
  Begin(input.key().placement());
  const auto copies = std::make_shared<Copies>(input.folder(), input.weights().version(), input.in_place());
  snapshot_ = nullptr;
  copies->shared_layers.insert_range(input.shared_layers());
  for (const auto layer : input.copied_layers()) {
    auto& snapshot = copies->layers[static_cast<int>(layer)] =
        layers_->Snapshot(static_cast<int>(layer), input.weights(), input.in_place(), stop);
    if (!snapshot)
      throw StageFailure(kNotHeld, LayerName(config_.model, static_cast<int>(layer)) + " is not finite");
  }
  v1::SnapshotResult result;
  for (const auto layer : input.compared_layers()) {
    layers_->Read(static_cast<int>(layer), input.weights(), stop,
                  [&](const LayerState& state) { result.add_digests(state.Digest()); });
  }
  const std::scoped_lock lock(mutex_);
  if (input.key().placement() != placement_) throw StalePlacement(input.key().placement());
  snapshot_ = copies;
  return result;
}

v1::SaveResult HostedRun::Save(const std::string& folder) {
  const std::shared_ptr<Copies> copies = snapshot_;
  if (!copies || copies->folder != folder) throw StageFailure(kNotHeld, "it has no snapshot for " + folder);
  const RunFolder run_folder(config_.checkpoint.dir);
  run_folder.ExpectOwner(run_);
  const std::scoped_lock lock(copies->writing);
  const fs::path path = run_folder.CheckpointPath(folder);
  const auto write_layer = [&](int layer) {
    LayerSnapshot& snapshot = *copies->layers.at(layer);
    std::vector<v1::LayerFile> files;
    if (copies->shared_layers.contains(layer))
      files = WriteSharedFiles(path, config_.model, layer, snapshot.Shapes(), snapshot.Outer());
    files.push_back(WriteLayerFile(path,
                                   config_.islands.On() ? IslandFileName(config_.model, island_, layer)
                                                        : LayerName(config_.model, layer),
                                   [&](const auto& write) {
                                     write(SafetensorsHeader(snapshot.Tensors()));
                                     snapshot.Stream(write);
                                   }));
    return files;
  };
  std::vector<int> unwritten;
  for (const auto& [layer, snapshot] : copies->layers) {
    if (snapshot) unwritten.push_back(layer);
  }
  // A host that has no room for a copy takes a device's layers one at a time.
  Overlap(unwritten, IsObjectUrl(path) && !copies->in_place ? kTransfersAtOnce : 1, write_layer,
          [&](int layer, const std::vector<v1::LayerFile>& files) {
            copies->written.mutable_files()->Add(files.begin(), files.end());
            copies->layers.at(layer) = nullptr;
            FaultPoint("save", copies->step);
          });
  std::shared_ptr<Copies> saved = copies;
  snapshot_.compare_exchange_strong(saved, nullptr);
  return copies->written;
}

OuterExchange HostedRun::Exchange(const v1::OuterGradientInput& input, std::stop_token stop) {
  Begin(input.key().placement());
  return {input, run_, config_, *layers_, std::move(stop)};
}

std::shared_ptr<StageRunner> HostedRun::Runner(std::uint32_t placement) {
  const std::scoped_lock lock(mutex_);
  if (placement < placement_) throw StalePlacement(placement);
  if (placement > placement_ || !runner_)
    throw StageFailure(kNotHeld, std::format("it has not loaded placement {}", placement));
  return runner_;
}

}  // namespace swarmflow::training
