// The test environment, as a user would use it. No server runs here.
#include "common/time.h"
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
  EXPECT_EQ(environment.Execute(kTrial, 0), 10'000);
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
