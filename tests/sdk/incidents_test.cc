// What an operator does to runs that are held up: finding them, steering an activity, and acting on many.
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Activity<std::string()> kFlaky{"Flaky"};

Task<std::string> CallFlaky(WorkflowContext& context) {
  co_return co_await context.Execute(kFlaky, {.start_to_close = 1h, .retry = {.initial_interval = 24h}});
}

class SdkIncidents : public SdkFixture {
 protected:
  WorkflowHandle<std::string> BeginFailing() {
    Deploy(CallFlaky, [this](Registry& each) {
      each.Register(kFlaky, [this](ActivityContext& context) {
        if (!mended) throw std::runtime_error(std::string("the gateway\0is down", 19));
        return std::to_string(context.Info().attempt);
      });
    });
    const auto handle = Start(kPlay);
    AwaitAttempt(2);
    return handle;
  }
  void AwaitAttempt(std::uint32_t attempt) {
    Eventually([&] {
      const std::vector<PendingActivity> pending = client.Describe(id).pending_activities;
      return !pending.empty() && pending[0].attempt == attempt;
    });
  }
  [[nodiscard]] std::vector<std::string> Ids(RunFilter filter) const {
    filter.task_queue = id;
    std::vector<std::string> ids;
    for (const RunSummary& run : client.List(filter).runs) ids.push_back(run.workflow_id.substr(id.size()));
    std::ranges::sort(ids);
    return ids;
  }
  BulkInfo Bulk(const RunFilter& filter, const BulkAction& action) {
    const std::string operation = client.StartBulk(filter, action);
    Eventually([&] { return client.DescribeBulk(operation).close_time.has_value(); });
    return client.DescribeBulk(operation);
  }

  std::atomic<bool> mended = false;
};

TEST_P(SdkIncidents, AnActivityThatKeepsFailingIsListedAsStuckUntilARetrySucceeds) {
  const auto handle = BeginFailing();
  EXPECT_THAT(Ids({.stuck = true}), ElementsAre());
  client.RetryActivity(id, 1);
  AwaitAttempt(3);
  EXPECT_EQ(client.List({.task_queue = id, .stuck = true}).runs.at(0).stuck_reason,
            "activity Flaky (#1) has failed 2 times: the gateway");
  mended = true;
  client.RetryActivity(id, 1);
  EXPECT_EQ(client.Await(handle), "3");
  EXPECT_THAT(Ids({.stuck = true}), ElementsAre());
  EXPECT_EQ(RefusalOf([&] { client.RetryActivity(id, 1); }), RpcError::Code::kNotFound);
}

TEST_P(SdkIncidents, APausedActivityStartsNoAttemptUntilItIsResumed) {
  const auto handle = BeginFailing();
  client.PauseActivity(id, 1);
  mended = true;
  if (environment) environment->Skip(48h);
  EXPECT_EQ(client.Describe(id).pending_activities.at(0).state, PendingActivity::State::kPaused);
  EXPECT_EQ(client.List({.task_queue = id, .stuck = true}).runs.at(0).stuck_reason,
            "activity Flaky (#1) is paused");
  EXPECT_THAT(MessageOf<RpcError>([&] { client.RetryActivity(id, 1); }), HasSubstr("resume"));
  client.ResumeActivity(id, 1);
  EXPECT_EQ(client.Await(handle), "2");
}

TEST_P(SdkIncidents, AnOperatorCanGiveAnActivityAResultOrAFailure) {
  auto handle = BeginFailing();
  EXPECT_THAT(MessageOf<RpcError>([&] { client.CompleteActivity(id, 2, {}); }),
              HasSubstr("no pending activity 2"));
  client.CompleteActivity(id, 1, Encode("by hand"));
  EXPECT_EQ(client.Await(handle), "by hand");
  handle = BeginFailing();
  client.FailActivity(id, 1, "the account is closed");
  EXPECT_THAT(MessageOf<WorkflowError>([&] { client.Await(handle); }),
              HasSubstr("an operator failed it: the account is closed"));
}

TEST_P(SdkIncidents, RetryingARunningAttemptVoidsItUnlessItIsTheLast) {
  const auto handle = Begin([](WorkflowContext& context) -> Task<std::string> {
    co_return co_await context.Execute(
        kHold, {.start_to_close = 1h, .retry = {.initial_interval = 24h, .maximum_attempts = 2}});
  });
  const std::string first = NextToken();
  client.RetryActivity(id, 1);
  const std::string second = NextToken();
  EXPECT_THAT(MessageOf<RpcError>([&] { client.RetryActivity(id, 1); }), HasSubstr("its last attempt"));
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, first, "stale"); }), RpcError::Code::kNotFound);
  client.Complete(kHold, second, "fresh");
  EXPECT_EQ(client.Await(handle), "fresh");
}

TEST_P(SdkIncidents, TypedAttributesAreComparedAsWhatTheyAre) {
  using enum AttributeCondition::Comparison;
  constexpr std::int64_t kLarge = (std::int64_t{1} << 53) + 1;
  const TimePoint noon(Duration(1'900'000'000'000));
  Deploy([](WorkflowContext& context) -> Task<std::string> {
    context.SetTypedAttribute("n", 10);
    co_return "";
  });
  for (const auto& [name, value] :
       std::map<std::string, TypedValue>{{"9", 9}, {"9.5", 9.5}, {"large", kLarge}, {"%time", noon}})
    client.Start(kWaiter, Here({.id = id + name, .typed_attributes = {{"n", value}}}));
  client.Await(client.Start(kPlay, Here({.id = id + "10", .attributes = {{"n", "text"}}})));

  EXPECT_THAT(Ids({.conditions = {{"n", kGreater, 9}, {"n", kAtMost, 10.0}}}), ElementsAre("10", "9.5"));
  EXPECT_THAT(Ids({.conditions = {{"n", kGreater, kLarge - 1}}}), ElementsAre("large"));
  EXPECT_THAT(Ids({.conditions = {{"n", kLess, noon + 1ms}}}), ElementsAre("%time"));
  EXPECT_THAT(Ids({.conditions = {{"n'); --", kEqual, 9}}}), ElementsAre());
  EXPECT_THAT(Ids({.attributes = {{"n", "text"}}}), ElementsAre());
  EXPECT_THAT(Ids({.id_prefix = id + "9"}), ElementsAre("9", "9.5"));
  EXPECT_THAT(Ids({.id_prefix = id + "%"}), ElementsAre("%time"));
  EXPECT_EQ(client.List({.workflow_id = id + "large"}).runs.at(0).typed_attributes.at("n"),
            TypedValue(kLarge));
  EXPECT_EQ(client.Describe(id + "%time").typed_attributes.at("n"), TypedValue(noon));
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Start(kWaiter, Here({.typed_attributes = {{"n", NAN}}})); }),
              HasSubstr("finite"));
}

TEST_P(SdkIncidents, BulkOperationsReachEachMatchOnceAndNothingElse) {
  using enum BulkAction::Kind;
  constexpr int kEach = 210;  // More than a page.
  Deploy(nullptr);
  for (int i = 0; i < kEach; ++i) client.Start(kWaiter, Here({.id = std::format("{}a{}", id, i)}));
  for (const char* name : {"b", "c"}) client.Start(kWaiter, Here({.id = id + name}));

  EXPECT_EQ(Bulk({.id_prefix = id + "a"}, {.kind = kSignal, .signal = "end", .input = Encode("bye")}).done,
            kEach);
  EXPECT_EQ(Bulk({.workflow_id = id + "b"}, {.kind = kCancel}).done, 1);
  Eventually([&] { return client.Count({.statuses = {RunStatus::kRunning}, .task_queue = id}) == 1; });
  EXPECT_EQ(client.Describe(id + "b").status, RunStatus::kCanceled);
  EXPECT_EQ(Bulk({.task_queue = id}, {.kind = kTerminate, .reason = "enough"}).done, 1);

  // An older run that matches must not take a running one with it.
  client.Start(kWaiter, Here({.id = id + "a0"}));
  EXPECT_EQ(Bulk({.statuses = {RunStatus::kCompleted}, .task_queue = id}, {.kind = kDelete}).done, kEach - 1);
  EXPECT_THAT(Ids({}), ElementsAre("a0", "a0", "b", "c"));
  EXPECT_THAT(
      MessageOf<RpcError>([&] { client.StartBulk({.statuses = {RunStatus::kFailed}}, {.kind = kCancel}); }),
      HasSubstr("only for running"));
}

TEST_P(SdkIncidents, AwaitGivesUpAfterItsTimeoutAndTheWorkflowGoesOn) {
  Deploy(nullptr);
  const auto handle = Start(kWaiter);
  EXPECT_EQ(RefusalOf([&] { client.Await(handle, 20ms); }), RpcError::Code::kTimedOut);
  client.Send(id, kEnd, "late");
  EXPECT_EQ(client.Await(handle, 1min), "late");
}

INSTANTIATE_TEST_SUITE_P(All, SdkIncidents, ::testing::Values(Mode::kCached, Mode::kEnvironment), ModeName);

using SdkBuffers = SdkFixture;

TEST_P(SdkBuffers, BufferedAndBackfilledFiringsRunInTurnWithTheirNominalTimes) {
  Deploy([](WorkflowContext& context) -> Task<std::string> {
    co_await context.Sleep(90s);
    co_return std::format("{:%M}", context.Info().scheduled_time.value());
  });
  const TimePoint start = environment->Now();
  client.CreateSchedule(id, {.cron = "* * * * *",
                             .workflow = {kPlay, {.task_queue = id}},
                             .overlap = ScheduleSpec::Overlap::kBuffer});
  client.BackfillSchedule(id, start - 2min, start - 1min);
  EXPECT_THAT(MessageOf<RpcError>([&] { client.BackfillSchedule(id, start - 24h, start); }),
              HasSubstr("backfill a shorter one"));
  environment->Skip(470s);
  EXPECT_EQ(client.DescribeSchedule(id).buffered.size(), 3);
  client.DeleteSchedule(id);
  environment->Skip(1h);
  std::vector<std::string> minutes;
  for (const RunSummary& run : client.List().runs)
    minutes.push_back(Decode<std::string>(client.Describe(id, run.run_id).result.value()));
  EXPECT_THAT(minutes, ElementsAre("04", "03", "02", "01", "59", "58"));
}

TEST_P(SdkBuffers, ABackfillDoesNotStopAScheduleWhoseFiringsEndEachOther) {
  Deploy(nullptr);
  const TimePoint start = environment->Now();
  client.CreateSchedule(id, {.cron = "* * * * *",
                             .workflow = {kWaiter, {.task_queue = id}},
                             .overlap = ScheduleSpec::Overlap::kTerminateOther});
  client.BackfillSchedule(id, start - 3min, start - 1min);
  environment->Skip(190s);
  EXPECT_EQ(client.Count({.statuses = {RunStatus::kTerminated}}), 3);
}

INSTANTIATE_TEST_SUITE_P(All, SdkBuffers, kOnSkippedTime, ModeName);

}  // namespace
}  // namespace swarmflow::test
