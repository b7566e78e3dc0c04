// The training loop. swarm.cc has what each call does.
#include "swarmflow/training/swarm.h"
#include "workflows/state/migration.h"

namespace swarmflow::training {
namespace {

Task<Progress> Train(WorkflowContext& context, Request request) {
  Swarm swarm = co_await Swarm::Open(context, std::move(request));
  while (swarm.Step() < swarm.GetConfig().steps) {
    co_await swarm.ForwardBackward();
    const Config& config = swarm.GetConfig();
    swarm.Update({.learning_rate = LearningRateAt(config, swarm.Step()), .clip = config.optimizer.clip});
    if (swarm.EvaluationDue()) co_await swarm.Evaluate();
    if (swarm.CheckpointDue()) swarm.Checkpoint();
    co_await swarm.BetweenSteps();
  }
  co_return co_await swarm.Finish();
}

}  // namespace

void RegisterWorkflow(Registry& registry) {
  registry.Register(kTrain, Train, {.version = "train-2", .carry_over = CarryOver});
}

}  // namespace swarmflow::training
