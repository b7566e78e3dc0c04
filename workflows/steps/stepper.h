#pragma once

#include "workflows/islands/synchronizer.h"
#include "workflows/placement/placer.h"
#include "workflows/steps/lanes.h"

namespace swarmflow::training {

// Has the stages of the current placement compute: a step's passes, its update, a validation or a snapshot.
// The coroutines need a live placement, and throw RecoverableFailure.
class Stepper {
 public:
  Stepper(Run& run, Checkpointer& checkpointer, Placer& placer)
      : run_(run), checkpointer_(checkpointer), placer_(placer) {}

  // Computes the gradients of the step after the furthest, and records them for the loop.
  Task<> ComputeNewStep();
  // Records the loop's decision on those gradients. The stages get it with the next batch of activities. If
  // they have been replaced meanwhile, the weights stay behind, and the step is computed again.
  void DecideNewStep(const Recipe& recipe);
  // Computes the next step that the weights lack, by its recipe.
  Task<> RecomputeStep();

  // The same for the islands that lag.
  Task<> RecomputeLaggingStep();
  // Runs some of the validation batches.
  Task<> Validate();
  // Writes a checkpoint with no step beside it.
  Task<> Save();

 private:
  // A step whose gradients the stages of one placement hold.
  struct Computed {
    std::uint32_t placement = 0;
    StepResults results;
  };

  // Of the islands that are at the slowest step, in the plan's order. Its shares are empty, or in that order
  // too.
  struct Work {
    v1::BegunStep step;
    v1::Plan plan;
    std::vector<v1::LaneShare> shares;
  };

  Task<StepResults> ForwardBackward();
  Work BeginWork();
  [[nodiscard]] PipelinePasses AddPasses(ActivityBatch& batch, const Work& work, int pipeline) const;
  StepResults Combine(const Work& work, std::span<const v1::StepSummary> summaries);
  [[nodiscard]] Weights::Decisions DecideOn(std::int64_t step, const StepResults& results,
                                            const Recipe& recipe) const;
  void Update(const StepResults& results, const Recipe& recipe);
  ActivityBatch BatchAfterUpdate();
  void MeasureSpeeds(const std::vector<v1::StepSummary>& summaries);

  Run& run_;
  Checkpointer& checkpointer_;
  Placer& placer_;
  Synchronizer synchronizer_{run_};
  std::optional<Computed> undecided_;
};

}  // namespace swarmflow::training
