// Serves the workflows that the web page's tests look at:  page_worker TASK_QUEUE [BUILD_ID]
#include <iostream>

#include "swarmflow/worker.h"

namespace {

using namespace std::chrono_literals;
using swarmflow::Activity;
using swarmflow::ActivityContext;
using swarmflow::Payload;
using swarmflow::Task;
using swarmflow::Workflow;
using swarmflow::WorkflowContext;

constexpr Activity<void(int)> kFailTimes{"FailTimes"};
constexpr Workflow<Payload(Payload)> kEcho{"Echo"};
constexpr Workflow<Payload()> kAwaitSignal{"AwaitSignal"};
constexpr Workflow<void()> kDeaf{"Deaf"};
constexpr Workflow<void(int)> kChain{"Chain"};
constexpr Workflow<void(int)> kMany{"Many"};
constexpr Workflow<void()> kFlaky{"Flaky"};
constexpr Workflow<void()> kFamily{"Family"};
constexpr swarmflow::Signal<Payload> kApprove{"approve"};

void FailTimes(ActivityContext& context, int times) {
  if (std::cmp_less_equal(context.Info().attempt, times))
    throw swarmflow::ApplicationError(
        {.type = "Gateway",
         .message = "the gateway is down",
         .next_retry = std::cmp_equal(context.Info().attempt, times) ? 1h : 1ms});
}

Task<Payload> Echo(WorkflowContext& /*context*/, Payload input) { co_return input; }

Task<Payload> AwaitSignal(WorkflowContext& context) { co_return co_await context.Receive(kApprove); }

Task<> SleepADay(WorkflowContext& context) { co_await context.Sleep(24h); }

Task<> Deaf(WorkflowContext& context) { co_await context.Shield(SleepADay(context)); }

// Each run but the last takes a second.
Task<> Chain(WorkflowContext& context, int more) {
  if (more == 0) co_return;
  co_await context.Sleep(1s);
  co_await context.ContinueAsNew(kChain, more - 1);
}

Task<> Many(WorkflowContext& context, int count) {
  std::vector<swarmflow::Future<void>> all;
  all.reserve(count);
  for (int each = 0; each < count; ++each)
    all.push_back(context.Execute(kFailTimes, 0, {.start_to_close = 1h}));
  for (const swarmflow::Future<void>& each : all) co_await each;
}

Task<> Flaky(WorkflowContext& context) { co_await context.Execute(kFailTimes, 9, {.start_to_close = 1h}); }

Task<> Family(WorkflowContext& context) {
  co_await context.Execute(kFailTimes, 0, {.start_to_close = 1h});
  co_await context.Sleep(300ms);
  co_await context.StartChild(kChain, 1, {.id = context.Info().workflow_id + "/child"}).result;
}

}  // namespace

int main(int argc, char** argv) try {
  swarmflow::Worker worker(swarmflow::Client(),
                           {.task_queue = argc > 1 ? argv[1] : "", .build_id = argc > 2 ? argv[2] : ""});
  worker.Register(kFailTimes, FailTimes);
  worker.Register(kEcho, Echo);
  worker.Register(kAwaitSignal, AwaitSignal);
  worker.Register(kDeaf, Deaf);
  worker.Register(kChain, Chain);
  worker.Register(kMany, Many);
  worker.Register(kFlaky, Flaky);
  worker.Register(kFamily, Family);
  if (argc > 2) worker.Pin(kAwaitSignal);
  worker.Run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
