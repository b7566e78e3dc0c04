#include "bench/workloads.h"

#include <mutex>

namespace swarmflow::bench {
namespace {

using namespace std::chrono_literals;

constexpr Activity<std::string(std::string)> kEcho{"Echo"};
constexpr Activity<std::vector<double>()> kReadCallTimes{"ReadCallTimes"};

Future<std::string> Echo(WorkflowContext& context) {
  return context.Execute(kEcho, std::string(100, 'x'),
                         {.start_to_close = 60s, .local = context.Info().task_queue == kLocalQueue});
}

Task<> Chain(WorkflowContext& context, int length) {
  for (int i = 0; i < length; ++i) co_await Echo(context);
}

Task<> FanOut(WorkflowContext& context, int width) {
  std::vector<Future<std::string>> all;
  all.reserve(width);
  for (int i = 0; i < width; ++i) all.push_back(Echo(context));
  co_await WhenAll(all);
}

Task<> Pipeline(WorkflowContext& context, int steps) {
  for (int step = 0; step < steps; ++step) {
    std::vector<Future<void>> chains;
    chains.reserve(32);
    for (int i = 0; i < 32; ++i) chains.push_back(context.Spawn(Chain(context, 15)));
    co_await WhenAll(chains);
    co_await FanOut(context, 8);
  }
}

Task<std::vector<double>> TakeCallTimes(WorkflowContext& context) {
  co_return co_await context.Execute(kReadCallTimes, {.start_to_close = 60s});
}

}  // namespace

void RegisterWorkflows(Worker& worker) {
  worker.Register(kChain, Chain);
  worker.Register(kFanOut, FanOut);
  worker.Register(kPipeline, Pipeline);
  worker.Register(kTakeCallTimes, TakeCallTimes);
}

void RegisterActivities(Worker& worker) {
  struct Calls {
    std::mutex mutex;
    std::vector<double> times;
  };
  const auto calls = std::make_shared<Calls>();
  worker.Register(kEcho, [calls](ActivityContext& /*context*/, std::string text) {
    const std::scoped_lock lock(calls->mutex);
    calls->times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
            .count());
    return text;
  });
  worker.Register(kReadCallTimes, [calls](ActivityContext& /*context*/) {
    const std::scoped_lock lock(calls->mutex);
    return std::exchange(calls->times, {});
  });
}

}  // namespace swarmflow::bench
