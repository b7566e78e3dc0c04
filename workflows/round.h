#pragma once

#include <vector>

#include "swarmflow/v1/stage.pb.h"
#include "swarmflow/workflow.h"

namespace swarmflow::training {

// Activities for the stages of one placement, scheduled together and awaited together.
class Round {
 public:
  Round(WorkflowContext& context, const v1::TrainingState& state) : context_(context), state_(state) {}

  // Fills in the input's key, and sends the activity to the stage's worker. It has no timeout and no
  // retry: a lease covers a dead worker, Finish a stuck one, and a new placement any failure.
  template <class R, class Input>
  Future<R> Add(const v1::StagePlan& stage, Activity<R(Input)> activity, Input input) {
    v1::StageKey* key = nullptr;
    if constexpr (std::same_as<Input, v1::StageKey>) {
      key = &input;
    } else {
      key = input.mutable_key();
    }
    key->set_training_id(state_.run().training_id());
    key->set_placement(state_.placement());
    Future<R> result = context_.Execute(
        activity, input, {.retry = {.maximum_attempts = 1}, .worker = stage.worker().session()});
    pending_.push_back({WhenAll(result), activity.name, stage.worker().name()});
    return result;
  }

  // The same activity for every stage, in order.
  template <class R, class Input>
  std::vector<Future<R>> AddToAll(Activity<R(Input)> activity, const Input& input) {
    std::vector<Future<R>> results;
    for (const v1::StagePlan& stage : state_.stages()) results.push_back(Add(stage, activity, input));
    return results;
  }

  // Waits for all. At the first failure, or after `stall` in which none has ended, it cancels the rest
  // and throws a FailureError that names the worker.
  Task<> Finish(Duration stall);

 private:
  struct Pending {
    Future<void> done;
    std::string_view activity;
    std::string worker;
  };

  WorkflowContext& context_;
  const v1::TrainingState& state_;
  std::vector<Pending> pending_;
};

}  // namespace swarmflow::training
