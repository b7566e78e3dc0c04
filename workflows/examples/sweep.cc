// A learning-rate sweep. Each rate is a training run, and a child of the sweep. Whenever all that are
// left have been validated at a step, the worse half is canceled. Start a swarmflow-worker first.
#include <algorithm>
#include <print>

#include "swarmflow/training.h"
#include "workflows/examples/examples.h"

namespace swarmflow::examples {
namespace {

using namespace std::chrono_literals;

struct SweepPlan {
  training::Config config;  // Each run's checkpoints go in a folder under its checkpoint.dir.
  std::vector<double> rates;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SweepPlan, config, rates)

constexpr Workflow<std::string(SweepPlan)> kSweep{"Sweep"};

struct Trial {
  training::Config config;
  Child<training::Progress> run;
  std::map<std::int64_t, double> losses;  // By step.
};

Trial StartTrial(WorkflowContext& context, training::Config config, double rate) {
  const std::string& sweep = context.Info().workflow_id;
  config.optimizer.lr = rate;
  config.checkpoint.dir += std::format("/lr-{}", rate);
  return {config, context.StartChild(training::kTrain, {.config = config, .notify = sweep},
                                     {.id = std::format("{}-lr-{}", sweep, rate),
                                      .task_queue = std::string(training::kDefaultTaskQueue)})};
}

// Returns when each trial has a loss for the step. One that ends without it has the worst, and so has one
// that takes a day: a run that diverges pauses.
Task<> AwaitLosses(WorkflowContext& context, std::vector<Trial>& trials, std::int64_t step) {
  const Future<void> deadline = context.Sleep(24h);
  for (Trial& trial : trials) {
    while (!trial.losses.contains(step)) {
      if (const std::optional<training::Progress> report = context.TryReceive(training::kEvaluated)) {
        const auto sender =
            std::ranges::find(trials, report->id, [](const Trial& each) { return each.run.id; });
        if (sender != trials.end()) sender->losses[report->step] = report->validation_loss.value_or(INFINITY);
      } else if (trial.run.result.Ready() || deadline.Ready()) {
        trial.losses[step] = INFINITY;
      } else {
        co_await WhenAny(context.Signaled(training::kEvaluated), trial.run.result, deadline);
      }
    }
  }
  deadline.Cancel();
}

Task<std::string> Sweep(WorkflowContext& context, SweepPlan plan) {
  const std::int64_t interval = plan.config.eval.every_steps;
  std::vector<Trial> trials;
  for (const double rate : plan.rates) trials.push_back(StartTrial(context, plan.config, rate));

  std::vector<Future<training::Progress>> stopped;
  for (std::int64_t step = interval; trials.size() > 1; step += interval) {
    step = std::min(step, plan.config.steps);
    co_await AwaitLosses(context, trials, step);
    std::ranges::stable_sort(trials, {}, [&](const Trial& trial) { return trial.losses.at(step); });
    for (const std::size_t kept = trials.size() / 2; trials.size() > kept; trials.pop_back()) {
      context.Log(LogLevel::kInfo, "stopping {}, with a loss of {:.3f} at step {}", trials.back().run.id,
                  trials.back().losses.at(step), step);
      stopped.emplace_back(trials.back().run.result).Cancel();
    }
  }

  const Trial& best = trials.at(0);
  const training::Progress end = co_await best.run.result;
  const std::string weights = plan.config.checkpoint.dir + "/best.safetensors";
  co_await context.Execute(training::kExport, {.checkpoint_dir = best.config.checkpoint.dir, .to = weights},
                           {.start_to_close = 1h, .task_queue = std::string(training::kDefaultTaskQueue)});
  for (const auto& run : stopped)
    co_await WhenAny(run);  // Ending now would terminate one that is still saving.
  co_return std::format("the best rate is {}, with a loss of {:.3f}; its weights are in {}",
                        best.config.optimizer.lr, end.validation_loss.value_or(NAN), weights);
}

}  // namespace

void RegisterSweep(Registry& registry) { registry.Register(kSweep, Sweep); }

void PlaySweep(const Client& client, const Arguments& arguments) {
  if (arguments.size() != 1) throw std::invalid_argument("the sweep takes a training configuration");
  training::Config config = training::ReadConfig(arguments[0]);
  if (config.checkpoint.dir.empty()) config.checkpoint.dir = std::filesystem::absolute("sweep");
  config.eval.every_steps = std::max<std::int64_t>(config.steps / 10, 1);
  std::println("{}", client.Await(client.Start(kSweep, {config, {1e-5, 1e-4, 1e-3, 1e-2}},
                                               {.id = "sweep", .task_queue = kQueue})));
}

}  // namespace swarmflow::examples
