#pragma once

#include "workflows/islands/sync_schedule.h"
#include "workflows/recovery/fault.h"
#include "workflows/run.h"

namespace swarmflow::training {

// Takes the islands' outer gradients through the store, in the background of the steps that the delay allows
// for it. Nothing here is carried over: a new placement or history does each sync under way again, which is
// harmless.
class Synchronizer {
 public:
  explicit Synchronizer(Run& run) : run_(run) {}

  // Call these two around the passes of the step that starts from `step`. The first begins the syncs that are
  // under way. The second waits until the stages have what the step's update merges, and throws
  // RecoverableFailure.
  void Begin(std::int64_t step);
  Task<> Await(std::int64_t step);

 private:
  struct Transfer {
    Sync sync;
    Future<std::optional<Fault>> fault;
  };

  Task<std::optional<Fault>> Exchange(Sync sync);
  Task<> Publish(Sync sync);
  Task<> Collect(Sync sync);
  // Its layers are those of the sync that the stage holds, which may be none.
  [[nodiscard]] v1::OuterGradientInput InputFor(const v1::StagePlan& stage, const Sync& sync) const;

  Run& run_;
  std::uint32_t placement_ = 0;
  std::map<std::int64_t, Transfer> transfers_;  // By the step at which they were sent.
};

}  // namespace swarmflow::training
