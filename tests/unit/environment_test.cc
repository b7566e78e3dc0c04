// The test environment, as a user would use it. No server runs here.
#include "common/time.h"
#include "swarmflow/semaphore.h"
#include "swarmflow/testing.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

constexpr Activity<int(int)> kBill{"Bill"};
constexpr Signal<int> kPrice{"price"};
constexpr Workflow<int(int)> kTrial{"Trial"};

Task<int> Trial(WorkflowContext& context, int days) {
  co_await context.Sleep(24h * days);
  const int price = days < 0 ? co_await context.Receive(kPrice) : context.TryReceive(kPrice).value_or(10);
  co_return co_await context.Execute(kBill, price, {.start_to_close = 1min, .task_queue = "billing"});
}

class Environment : public ::testing::Test {
 protected:
  Environment() { environment.Register(kTrial, Trial); }

  TestEnvironment environment;
  const Client& client = environment.GetClient();
  const TimePoint start = environment.Now();
};

TEST_F(Environment, SkipsThirtyDaysAndALaterRegistrationMocksAnActivity) {
  environment.Register(kBill, [](ActivityContext&, int) -> int { throw std::logic_error("the real one"); });
  environment.Register(kBill, [](ActivityContext&, int price) { return 2 * price; });
  EXPECT_EQ(environment.Execute(kTrial, 30), 20);
  EXPECT_EQ(environment.Now() - start, std::chrono::days(30));
}

TEST_F(Environment, ATestStepsThroughTimeAndEndsAnActivityWhenItLikes) {
  std::vector<std::pair<AsyncActivity<int>, int>> attempts;
  environment.RegisterAsync(kBill, [&](AsyncActivity<int> attempt, int price) {
    attempts.emplace_back(std::move(attempt), price);
  });
  const auto trial = client.Start(kTrial, 30, {.id = "id", .task_queue = "any"});
  environment.Skip(24h * 30 - 1ms);
  client.Send("id", kPrice, 7);
  EXPECT_TRUE(attempts.empty());
  environment.Skip(1ms + 1min + 1s);
  ASSERT_EQ(attempts.size(), 2);
  EXPECT_TRUE(attempts[0].first.StopToken().stop_requested());
  attempts[1].first.Complete(attempts[1].second);
  EXPECT_EQ(client.Await(trial), 7);
}

TEST_F(Environment, AWaitThatCannotEndSaysWhy) {
  EXPECT_THAT(MessageOf<StuckError>([&] { environment.Execute(kTrial, -1); }),
              HasSubstr("workflow 'test-1': it waits for signal 'price'"));
  EXPECT_THAT(MessageOf<StuckError>([&] { environment.Execute(kTrial, 1); }),
              HasSubstr("no activity type 'Bill'"));
  client.Terminate("test-2");
  EXPECT_THAT(
      MessageOf<StuckError>([&] { environment.Execute(Workflow<int(std::string)>{"Trial"}, "text"); }),
      HasSubstr("the input does not fit"));
  client.Terminate("test-3");
  environment.Register(kBill, [](ActivityContext&, int) -> int { throw std::runtime_error("always"); });
  EXPECT_THAT(MessageOf<StuckError>([&] { environment.Execute(kTrial, 1); }),
              AllOf(HasSubstr("has not ended after"), HasSubstr("always")));
}

TEST_F(Environment, ADeadlockOnASemaphoreAndAMisspeltSignalAreNamed) {
  client.SendWithStart({kTrial, -1, {.id = "id", .task_queue = "any"}}, Signal<int>{"prise"}, 1);
  environment.Skip(1s);
  EXPECT_THAT(client.Ask("id", kWaits), ElementsAre("signal 'price', and has not read 'prise'"));
  environment.Register(kTrial, [](WorkflowContext& context, int) -> Task<int> {
    const Semaphore mutex(context, 1);
    const Semaphore::Permit first = co_await mutex.Acquire();
    const Semaphore::Permit second = co_await mutex.Acquire();
    co_return 0;
  });
  EXPECT_THAT(MessageOf<StuckError>([&] { environment.Execute(kTrial, 0); }),
              HasSubstr("it waits for a semaphore's permit"));
}

TEST_F(Environment, AnActivityMayUseTheClient) {
  environment.Register(kBill, [&](ActivityContext& context, int) {
    return static_cast<int>(client.Describe(context.Info().workflow_id).pending_activity_count);
  });
  EXPECT_EQ(environment.Execute(kTrial, 1), 1);
}

TEST_F(Environment, ContinuingAsNewIsSuggestedAtTenThousandEvents) {
  environment.Register(kTrial, [](WorkflowContext& context, int) -> Task<int> {
    while (!context.ShouldContinueAsNew()) co_await context.Sleep(1h);
    co_return static_cast<int>(context.HistoryLength());
  });
  EXPECT_EQ(environment.Execute(kTrial, 0), 10'003);
}

TEST_F(Environment, ABacklogOfSignalsDoesNotMakeARunContinueAsNewForEver) {
  environment.Register(kTrial, [](WorkflowContext& context, int read) -> Task<int> {
    for (; read < 12'000; ++read) {
      if (context.ShouldContinueAsNew()) co_return co_await context.ContinueAsNew(kTrial, read);
      co_await context.Receive(kPrice);
    }
    co_return read;
  });
  const auto handle = client.Start(kTrial, 0, {.id = "id", .task_queue = "any", .delay = 1h});
  for (int i = 0; i < 12'000; ++i) client.Send("id", kPrice, i);
  EXPECT_EQ(client.Await(handle), 12'000);
}

Task<int> AfterWaiting(Future<void> wait) {
  co_await wait;
  co_return 1;
}

TEST_F(Environment, AWorkflowNeedNotItselfBeACoroutineAndAConditionHasItsOwnScope) {
  environment.Register(kTrial, [](WorkflowContext& context, int) {
    context.Spawn(Trial(context, 1)).Cancel();
    return AfterWaiting(context.Until(
        [&context, start = context.Now()] { return context.Canceled() || context.Now() > start; }));
  });
  const auto handle = client.Start(kTrial, 0, {.id = "id", .task_queue = "any"});
  environment.Skip(1s);
  EXPECT_EQ(client.Describe("id").status, RunStatus::kRunning);
  client.Send("id", kPrice, 0);
  EXPECT_EQ(client.Await(handle), 1);
}

TEST_F(Environment, AScheduleFiresAtEachOfItsTimesExceptWhilePaused) {
  environment.Register(kBill, [](ActivityContext&, int price) { return price; });
  client.CreateSchedule("nightly", {.cron = "30 2 * * mon-fri",
                                    .workflow = {kTrial, 0, {.task_queue = "any"}},
                                    .time_zone = "Asia/Tokyo"});
  EXPECT_EQ(client.DescribeSchedule("nightly").next_time, start + 17h + 30min);
  environment.Skip(24h * 14);
  EXPECT_EQ(client.Count({.statuses = {RunStatus::kCompleted}}), 10);
  client.PauseSchedule("nightly");
  environment.Skip(24h * 14);
  client.ResumeSchedule("nightly");
  EXPECT_EQ(client.Count(), 10);
  environment.Skip(24h * 7);
  EXPECT_EQ(client.Count(), 15);
  EXPECT_EQ(client.DescribeSchedule("nightly").firings.size(), 10);
}

}  // namespace
}  // namespace swarmflow::test
