#pragma once

// A user's loop for the simulation. It chooses each step's rate, skips some steps, and checks what it is
// shown.

#include "swarmflow/cleanup.h"
#include "swarmflow/training/swarm.h"

namespace swarmflow::trainer_simulation {

inline constexpr Workflow<training::Progress(training::Request)> kOwnLoop{"OwnLoop"};

inline double RateFactorAt(std::int64_t step) { return static_cast<double>(1 + (step % 3)); }
inline bool SkipsAt(double loss) { return static_cast<std::int64_t>(loss * 2048) % 7 == 0; }

struct OwnLoopState {
  std::int64_t next_step = 0;
  std::int64_t rollbacks_seen = 0;
  std::int64_t dawdle_at = -1;  // It sleeps for an hour before it decides this step.
  std::int64_t stop_at = -1;
  bool stops_when_restarted = false;
  std::int64_t idle_at = -1;  // It makes no step from this one on.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(OwnLoopState, next_step, rollbacks_seen, dawdle_at, stop_at,
                                                stops_when_restarted, idle_at)

inline Task<training::Progress> OwnLoop(WorkflowContext& context, training::Request request) {
  training::Swarm swarm = co_await training::Swarm::Open(context, std::move(request));
  auto& state = swarm.Keep<OwnLoopState>();
  const bool restarted = swarm.Step() > 0;
  while (swarm.Step() < swarm.GetConfig().steps && swarm.Step() != state.stop_at) {
    if (state.stops_when_restarted && restarted) break;
    while (swarm.Step() == state.idle_at) {
      std::ignore = co_await Try(context.Sleep(std::chrono::minutes(1)));
      co_await swarm.BetweenSteps();
    }
    if (swarm.Step() > state.next_step) throw std::logic_error("the loop has missed a step");
    state.rollbacks_seen += swarm.Step() < state.next_step ? 1 : 0;
    state.next_step = swarm.Step() + 1;
    const training::Gradients gradients = co_await swarm.ForwardBackward();
    if (swarm.Step() == state.dawdle_at) co_await context.Sleep(std::chrono::hours(1));
    if (SkipsAt(gradients.loss)) {
      swarm.SkipUpdate();
    } else {
      swarm.Update({.learning_rate = RateFactorAt(swarm.Step()) * swarm.GetConfig().optimizer.lr});
    }
    if (swarm.EvaluationDue()) co_await swarm.Evaluate();
    if (swarm.CheckpointDue()) swarm.Checkpoint();
    co_await swarm.BetweenSteps();
  }
  if (swarm.Step() == state.stop_at) co_await swarm.Save();
  context.SetMemo("loop", state);
  co_return co_await swarm.Finish();
}

}  // namespace swarmflow::trainer_simulation
