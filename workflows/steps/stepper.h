#pragma once

#include "workflows/placement/placer.h"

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

  // Runs some of the validation batches.
  Task<> Validate();
  // Writes a checkpoint with no step beside it.
  Task<> Save();

 private:
  // A step whose gradients the stages of one placement hold.
  struct Computed {
    std::uint32_t placement = 0;
    StepResult result;
  };

  Task<StepResult> ForwardBackward();
  void Update(const StepResult& result, const Recipe& recipe);
  ActivityBatch BatchAfterUpdate();
  void MeasureSpeeds(const std::vector<v1::StepSummary>& summaries);

  Run& run_;
  Checkpointer& checkpointer_;
  Placer& placer_;
  std::optional<Computed> undecided_;
};

}  // namespace swarmflow::training
