#pragma once

#include "workflows/checkpoints/checkpointer.h"
#include "workflows/placement/listing.h"
#include "workflows/placement/rebalancer.h"
#include "workflows/steps/lanes.h"

namespace swarmflow::training {

// Takes a run from one placement to the next.
class Placer {
 public:
  Placer(Run& run, Checkpointer& checkpointer) : run_(run), checkpointer_(checkpointer) {}

  // Whether the run needs a new placement before its next batch.
  [[nodiscard]] bool Due() const;

  // Makes one attempt. It finishes the decided update wherever the layers are, and goes back to the store
  // only if some layer has no copy left. If there is no plan it says why, and waits a while. Throws
  // RecoverableFailure.
  Task<> Place();

  void ConsiderMoving() {
    if (!Due()) rebalancer_.Consider();
  }

  // Does so whenever a worker passes its check, until it is canceled. The worker can then copy its layers
  // during the step, and take part in the next.
  Task<> ConsiderJoiners();

  // Releases the workers that are leaving, after saving what only they hold. It is for a run that is not
  // stepping.
  Task<> LetLeaversGo();
  // Waits until the workers that the last placement left out have been released.
  Task<> Settle();
  // Frees every worker's memory. Workers do so by themselves in time, so a failure does not matter.
  Task<> ReleaseAll();

 private:
  using Chooser = std::function<bool(const WorkerPool::Entry&, std::uint32_t island)>;

  [[nodiscard]] std::optional<v1::Plan> ChoosePlan(const Listing& listing, bool any_kind) const;
  // Measures the links that the plan would use, and plans again, unless a worker is waiting to leave.
  Task<std::optional<v1::Plan>> ChooseMeasuredPlan(Listing listing);
  // Gives the plan to go on with, which may be the one before if a checkpoint could not be written.
  Task<v1::Plan> SaveOnlyCopies(v1::Plan plan, std::vector<Holding> holdings);
  Task<> Load(v1::Plan plan, std::vector<Holding> sources, KeptByWorker kept);
  Task<> WaitForWorkers();
  Task<> WaitForHoldersOrGoBack();
  [[nodiscard]] bool HasWaited() const;
  Task<> Release(Chooser chosen);

  Run& run_;
  Checkpointer& checkpointer_;
  Rebalancer rebalancer_{run_};
  std::optional<Future<void>> releasing_;
};

}  // namespace swarmflow::training
