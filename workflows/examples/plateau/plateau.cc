// A training loop of your own, with the worker that runs it. It halves the rate on a plateau, skips a step
// whose gradient norm spikes, and stops early.
#include <iostream>

#include "swarmflow/training/swarm.h"
#include "swarmflow/worker.h"

namespace {

using swarmflow::Task;
namespace training = swarmflow::training;

struct State {
  double spike = 3;     // A norm this many times the usual one is a spike.
  double gain = 0.005;  // A validation loss must fall by this share to count as better.
  int halvings = 3;     // How often the rate may still be halved.

  double scale = 1;
  std::optional<double> usual_norm;
  std::optional<double> best_loss;
  int steps_seen = 0;
  int steps_skipped = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(State, spike, gain, halvings, scale, usual_norm, best_loss,
                                                steps_seen, steps_skipped)

Task<training::Progress> Plateau(swarmflow::WorkflowContext& context, training::Request request) {
  training::Swarm swarm = co_await training::Swarm::Open(context, std::move(request));
  auto& state = swarm.Keep<State>();
  while (swarm.Step() < swarm.GetConfig().steps) {
    const training::Gradients gradients = co_await swarm.ForwardBackward();
    const double usual = state.usual_norm.value_or(gradients.norm);
    state.usual_norm = (0.9 * usual) + (0.1 * gradients.norm);
    ++state.steps_seen;
    if (gradients.norm > state.spike * usual) {
      ++state.steps_skipped;
      swarm.SkipUpdate();
    } else {
      const training::Config& config = swarm.GetConfig();
      swarm.Update({.learning_rate = state.scale * LearningRateAt(config, swarm.Step()),
                    .clip = config.optimizer.clip});
    }

    if (swarm.EvaluationDue()) {
      const double loss = co_await swarm.Evaluate();
      if (!state.best_loss || loss < *state.best_loss * (1 - state.gain)) {
        state.best_loss = loss;
      } else if (state.halvings-- > 0) {
        state.scale /= 2;
      } else {
        break;
      }
    }
    if (swarm.CheckpointDue()) swarm.Checkpoint();
    co_await swarm.BetweenSteps();
  }
  context.SetMemo("plateau", state);
  co_return co_await swarm.Finish();
}

}  // namespace

int main() try {
  swarmflow::Worker worker(swarmflow::Client(), {.task_queue = "plateau"});
  worker.Register(swarmflow::Workflow<training::Progress(training::Request)>{"Plateau"}, Plateau);
  worker.Run();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
