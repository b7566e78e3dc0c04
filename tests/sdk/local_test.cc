// Activities whose first attempt runs in the workflow's own worker.
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Activity<int(int)> kStep{"Step"};

ActivityOptions Local(Duration timeout = 1h, std::uint32_t attempts = 0) {
  return {.start_to_close = timeout,
          .retry = {.initial_interval = 1ms, .maximum_attempts = attempts},
          .local = true};
}

class SdkLocal : public SdkFixture {
 protected:
  std::string PlayWith(PlayCode code, const std::function<int(ActivityContext&, int)>& step) {
    Deploy(code, [&](Registry& each) { each.Register(kStep, step); });
    return client.Await(Start(kPlay));
  }
};

TEST_P(SdkLocal, EachResultIsRecordedWithItsRequestAndIsDurableBeforeTheNextStepRuns) {
  EXPECT_EQ(PlayWith(
                [](WorkflowContext& context) -> Task<std::string> {
                  std::string results;
                  for (int i = 0; i < 5; ++i)
                    results += std::to_string(co_await context.Execute(kStep, i, Local()));
                  co_return results;
                },
                [&](ActivityContext&, int) { return static_cast<int>(CountEvents("ActivityCompleted")); }),
            "01234");
  EXPECT_EQ(CountEvents("ActivityStarted"), 0);
  EXPECT_EQ(CountEvents("WorkflowTaskCompleted"), 6);
}

TEST_P(SdkLocal, AFailedOrSlowAttemptIsRetriedThroughTheQueueUnderTheSameKey) {
  std::atomic<int> stopped = 0;
  EXPECT_EQ(PlayWith(
                [](WorkflowContext& context) -> Task<std::string> {
                  const Future<int> failing = context.Execute(kStep, 0, Local());
                  const Future<int> slow = context.Execute(kStep, 1, Local(300ms));
                  co_await WhenAll(failing, slow);
                  co_return std::format("{} {}", failing.Get(), slow.Get());
                },
                [&](ActivityContext& context, int is_slow) {
                  if (context.Info().attempt > 1)
                    return context.EarlierHeartbeat<std::string>() == context.IdempotencyKey() ? 1 : 0;
                  context.Heartbeat(context.IdempotencyKey());
                  if (is_slow == 1) AwaitStop(context);
                  stopped += is_slow;
                  throw std::runtime_error("not yet");
                }),
            "1 1");
  WaitUntil([&] { return stopped == 1; });
}

TEST_P(SdkLocal, AnOnlyAttemptAndATypeThatTheWorkerLacksGoThroughTheQueue) {
  static constexpr Activity<int()> kElsewhere{"Elsewhere"};
  const WorkerThread other(client, {.task_queue = id}, [](Registry& each) {
    each.Register(kElsewhere, [](ActivityContext&) { return 2; });
  });
  EXPECT_EQ(PlayWith(
                [](WorkflowContext& context) -> Task<std::string> {
                  const int first = co_await context.Execute(kStep, 1, Local(1h, 1));
                  co_return std::to_string(first + co_await context.Execute(kElsewhere, Local()));
                },
                [](ActivityContext&, int value) { return value; }),
            "3");
  EXPECT_EQ(CountEvents("ActivityStarted"), 2);
}

TEST_P(SdkLocal, AnAttemptThatItsTaskFailsToRecordIsNotMadeOverAndOver) {
  std::atomic<int> attempts = 0;
  Deploy(
      [](WorkflowContext& context) -> Task<std::string> {
        context.SetAttribute("refused", std::string(300, 'x'));
        co_return std::to_string(co_await context.Execute(kStep, 0, Local()));
      },
      [&](Registry& each) { each.Register(kStep, [&](ActivityContext&, int) { return ++attempts; }); });
  Start(kPlay);
  AwaitObstacle("the workflow task failed attempt 3");
  EXPECT_EQ(attempts, 1);
}

INSTANTIATE_TEST_SUITE_P(All, SdkLocal, kOnServer, ModeName);

}  // namespace
}  // namespace swarmflow::test
