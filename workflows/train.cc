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

// No new code can mend a wrong request, so it fails the run, where another workflow would wait.
Task<Progress> DecodeAndTrain(WorkflowContext& context, Payload input) {
  Request request;
  try {
    Decode<nlohmann::json>(input).get_to(request);
  } catch (const std::exception& error) {
    throw ApplicationError({.type = "InvalidConfig", .message = error.what(), .non_retryable = true});
  }
  co_return co_await Train(context, std::move(request));
}

}  // namespace

void RegisterWorkflow(Registry& registry) {
  const auto carry_over = [](const std::vector<HistoryEvent>& history) { return Encode(CarryOver(history)); };
  registry.Register(Workflow<Progress(Payload)>{kTrain.name}, DecodeAndTrain,
                    {.version = "train-2", .carry_over = carry_over});
}

}  // namespace swarmflow::training
