#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include <map>
#include "activities/backends/backend.h"
#include "activities/stage/islands/outer_optimizer.h"
#include "activities/stage/layer_snapshot.h"
#include "activities/transport/transport.h"

namespace swarmflow::training {

struct LoadedLayer {
  std::shared_ptr<LayerState> state;
  OuterState outer;
};

// The layers of one run's island that a worker holds, each at some version. They outlive placements. Safe on
// any thread.
//
// A method that changes them names the placement that it acts for, and throws if that has been fenced off:
// a thread that was slow or stuck can then do no harm.
class HeldLayers {
 public:
  explicit HeldLayers(const Config& config)
      : optimizer_(config.optimizer), islands_(config.islands), slots_(LayerCount(config.model)) {}

  // Fences off every earlier placement.
  void Fence(std::uint32_t placement);

  void Put(std::uint32_t placement, int layer, const v1::WeightsId& weights, LoadedLayer loaded);
  // Drops all but layers [first, end) of `lineage`.
  void Trim(std::uint32_t placement, std::uint32_t lineage, int first, int end);

  // Keeps the gradient that `placement` has summed, for the decision on it.
  void KeepGradient(std::uint32_t placement, int layer, std::shared_ptr<const Gradient> gradient);
  // Likewise, the islands' mean of the outer gradients that they formed at `step`.
  void KeepMean(std::uint32_t placement, int layer, std::int64_t step, std::string mean);
  // Does nothing unless the layer is at the decision's step, and has the gradients that were decided on.
  void Apply(std::uint32_t placement, int layer, const v1::Decision& decision);
  // The same, with the bytes of another holder's gradient.
  void Replay(std::uint32_t placement, int layer, const v1::Decision& decision, std::string_view gradient);

  // Gives the backend's layer the islands' shared weights, for validating them, or its own again. All other
  // methods see its own.
  void ShowWeights(std::uint32_t placement, int layer, bool shared);

  [[nodiscard]] std::optional<std::int64_t> VersionOf(int layer, std::uint32_t lineage);
  // Null unless it is held as `weights` names it.
  [[nodiscard]] std::shared_ptr<LayerState> Find(int layer, const v1::WeightsId& weights);
  // Waits while the layer is behind `weights`, and then calls `read` while nothing can change it.
  void Read(int layer, const v1::WeightsId& weights, const std::stop_token& stop,
            const std::function<void(const LayerState&)>& read);
  // Waits while the layer is behind `weights`. It may be ahead.
  OuterState AwaitOuter(int layer, const v1::WeightsId& weights, const std::stop_token& stop);
  // Waits as Read does. Null if the layer is not finite.
  std::shared_ptr<LayerSnapshot> Snapshot(int layer, const v1::WeightsId& weights, bool in_place,
                                          const std::stop_token& stop);

  // As Transport::Handlers::fetch. `same_kind` says whether the caller has this worker's kind of arithmetic.
  std::optional<std::vector<TensorMessage>> Fetch(const v1::FetchRequest& request, bool same_kind);

 private:
  struct Update {
    v1::Decision decision;
    std::shared_ptr<const Gradient> gradient;
  };

  struct Copy {
    std::shared_ptr<LayerState> state;
    v1::WeightsId weights;
    OuterState outer;
    std::map<std::int64_t, std::string> means;  // By step.
    std::optional<std::string> own_weights;     // While `state` shows the shared ones.
    std::shared_ptr<const Gradient> gradient;
    std::uint32_t gradient_placement = 0;
    std::deque<Update> log;  // The last updates, while somebody follows.
    int updates_to_log = 0;
    std::vector<std::weak_ptr<LayerSnapshot>> snapshots;  // Of this version.
  };

  struct Slot {
    std::mutex mutex;
    std::condition_variable_any changed;
    Copy copy;
  };

  std::unique_lock<std::mutex> LockFor(std::uint32_t placement, int layer);
  static void Replace(Slot& slot, Copy copy);
  std::unique_lock<std::mutex> LockAtOrAfter(int layer, const v1::WeightsId& weights,
                                             const std::stop_token& stop);
  static void DetachSnapshots(Copy& copy);
  static void ShowOwnWeights(Copy& copy);
  void Advance(int layer, const Update& update);
  void Synchronize(int layer, const v1::Decision& decision);

  const OptimizerConfig optimizer_;
  const IslandsConfig islands_;
  std::atomic<std::uint32_t> fence_ = 0;
  std::vector<Slot> slots_;
};

}  // namespace swarmflow::training
