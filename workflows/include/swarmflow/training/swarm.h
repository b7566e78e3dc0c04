// The training loop's view of a run. Link swarmflow::training, which needs no LibTorch. docs/loops.md is the
// guide.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "swarmflow/training/workflow.h"
#include "swarmflow/workflow.h"

namespace swarmflow::training {

// What a step's passes have given. Every number is finite.
struct Gradients {
  double loss = 0;                  // The mean over the step's tokens.
  double norm = 0;                  // Of the whole model's gradient, before clipping.
  std::vector<double> layer_norms;  // For embed, layers.0, ..., head.
};

// Both must be finite, and 0 or more.
struct StepOptions {
  double learning_rate = 0;
  double clip = 0;  // The limit on the gradient's norm, within optimizer.clip_scope. 0 is no limit.
};

// A model on whatever workers there are, for use inside a workflow whose input is a Request.
//
// No call fails because a worker, a link or the store has. It waits instead, while the swarm places the
// layers anew and repeats any lost steps with the rates and clips that the loop chose for them. So the loop
// sees each step once and in order. It also waits while the run is paused. Await each call before making the
// next.
//
// To keep its history short, the run continues as new inside an awaited call, and the workflow's function
// starts again from the top. Step() and the state from Keep are then as they were at the last BetweenSteps,
// and the calls since then get the same answers again. Local variables do not survive. An operator's rollback
// starts the function again in the same way, with an earlier Step().
//
// Once the workflow has been canceled, the next awaited call saves a checkpoint and throws CanceledError. A
// call out of order throws std::logic_error, which holds the run until its code is fixed.
class Swarm {
 public:
  // Begins the run, or goes on with it. Call it once, before the workflow does anything else. Throws
  // ApplicationError if the request or its files cannot be used.
  static Task<Swarm> Open(WorkflowContext& context, Request request);

  // How many steps have been made, skipped ones included.
  [[nodiscard]] std::int64_t Step() const;
  // The configuration for the next step, with the operators' changes. Ask for it anew in each step.
  [[nodiscard]] const Config& GetConfig() const;

  // The loop's own state, which is any type with JSON conversions, of at most 64 KiB. It starts as
  // Request::loop_state, or else as State(). The reference is valid for as long as the Swarm. Call this once,
  // straight after Open. Throws ApplicationError if Request::loop_state is not a State.
  template <class State>
  State& Keep() {
    const auto state = std::make_shared<State>();
    ReadState([&](const Payload& kept) { *state = Decode<State>(kept); });
    OnSaveState([state] { return Encode(*state); });
    return *state;
  }

  // Computes the next step's gradient. Step() must be below the configuration's `steps`.
  Task<Gradients> ForwardBackward();
  // One of these must come between ForwardBackward and BetweenSteps. Both add one to Step(), and cost no
  // round trip to the workers.
  void Update(const StepOptions& options);
  void SkipUpdate();

  // Whether the configuration's intervals ask for these now. The second may depend on the time, so a repeated
  // iteration may get another answer.
  [[nodiscard]] bool EvaluationDue() const;
  [[nodiscard]] bool CheckpointDue() const;

  // The loss of the current weights on the held-out data, of which there must be some.
  Task<double> Evaluate();
  // Has the current weights saved in the background, beside the next step.
  void Checkpoint();
  // Saves them now, and waits until the checkpoint is whole.
  Task<> Save();

  // Ends an iteration, and obeys operators. Call it after each update, once the kept state is as the next
  // step should find it.
  Task<> BetweenSteps();
  // Validates and saves the current weights, and lets the workers go. It may come before `steps`. Return its
  // result.
  Task<Progress> Finish();

 private:
  struct Parts;

  explicit Swarm(std::shared_ptr<Parts> parts) : parts_(std::move(parts)) {}

  void ReadState(const std::function<void(const Payload&)>& decode) const;
  void OnSaveState(std::function<Payload()> save);

  std::shared_ptr<Parts> parts_;
};

}  // namespace swarmflow::training
