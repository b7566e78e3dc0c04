// Starting workflows: id policies, starting with a signal, timeouts, retries and delays.
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

using enum RpcError::Code;

class SdkStart : public SdkFixture {
 protected:
  void SetUp() override { Deploy(nullptr); }

  // Leaves a workflow that has closed in that way.
  void Close(const std::string& workflow_id, RunStatus how) {
    client.Start(kWaiter, Here({.id = workflow_id, .run_timeout = how == RunStatus::kTimedOut ? 1ms : 0ms}));
    if (how == RunStatus::kCompleted || how == RunStatus::kFailed)
      client.Send(workflow_id, kEnd, how == RunStatus::kFailed ? "fail" : "done");
    if (how == RunStatus::kCanceled) client.Cancel(workflow_id);
    if (how == RunStatus::kTerminated) client.Terminate(workflow_id);
    AwaitStatus(workflow_id, how);
  }

  std::optional<RpcError::Code> TryStart(const StartOptions& options) {
    return RefusalOf([&] { client.Start(kWaiter, Here(options)); });
  }
};

TEST_P(SdkStart, TheReusePolicyDecidesAfterEachWayOfClosing) {
  using enum RunStatus;
  for (const RunStatus how : {kCompleted, kFailed, kCanceled, kTerminated, RunStatus::kTimedOut}) {
    for (const IdReuse policy : {IdReuse::kAllow, IdReuse::kAllowUnlessCompleted, IdReuse::kReject}) {
      const std::string name = UniqueName();
      Close(name, how);
      const bool allowed =
          policy == IdReuse::kAllow || (policy == IdReuse::kAllowUnlessCompleted && how != kCompleted);
      EXPECT_EQ(TryStart({.id = name, .id_reuse = policy}),
                allowed ? std::nullopt : std::optional(kAlreadyExists))
          << ToString(how);
    }
  }
}

TEST_P(SdkStart, TheConflictPolicyDecidesWhileTheIdIsRunning) {
  const auto first = Start(kWaiter);
  EXPECT_TRUE(first.started);
  for (const IdReuse policy : {IdReuse::kAllow, IdReuse::kAllowUnlessCompleted, IdReuse::kReject}) {
    EXPECT_EQ(TryStart({.id_reuse = policy}), kAlreadyExists);
  }
  EXPECT_THAT(MessageOf([&] { client.Start(kWaiter, Here({.id_conflict = IdConflict::kFail})); }),
              HasSubstr(first.first_run_id));
  AwaitEvent("WorkflowTaskCompleted");
  const auto found = client.Start(kWaiter, Here({.id_conflict = IdConflict::kUseExisting}));
  EXPECT_FALSE(found.started);
  EXPECT_EQ(found.first_run_id, first.first_run_id);
  EXPECT_EQ(client.Describe(id).history_events, 2);

  EXPECT_EQ(TryStart({.id_reuse = IdReuse::kReject, .id_conflict = IdConflict::kTerminateExisting}),
            kInvalidArgument);
  for (int i = 0; i < 3; ++i)
    EXPECT_TRUE(client.Start(kWaiter, Here({.id_conflict = IdConflict::kTerminateExisting})).started);
  EXPECT_EQ(client.Count({.statuses = {RunStatus::kTerminated}, .workflow_id = id}), 3);
  EXPECT_EQ(client.Describe(id).status, RunStatus::kRunning);
}

TEST_P(SdkStart, ASignalStartsTheWorkflowUnlessItIsRunning) {
  const Signal<int> other{"other"};
  const auto first = client.SendWithStart({kWaiter, Here()}, other, 1);
  EXPECT_TRUE(first.started);
  AwaitEvent("WorkflowTaskCompleted");
  EXPECT_THAT(EventTypes(client, id),
              ElementsAre("WorkflowStarted", "WorkflowSignaled", "WorkflowTaskCompleted"));
  EXPECT_EQ(client.History(id).back().attributes["through_event_id"], 2);

  EXPECT_EQ(
      RefusalOf([&] { client.SendWithStart({kWaiter, Here({.id_conflict = IdConflict::kFail})}, other, 2); }),
      kInvalidArgument);
  const auto same = client.SendWithStart({kWaiter, Here()}, kEnd, "one");
  EXPECT_FALSE(same.started);
  EXPECT_EQ(Decode<std::string>(client.Await(first)), "one");

  EXPECT_EQ(
      RefusalOf([&] { client.SendWithStart({kWaiter, Here({.id_reuse = IdReuse::kReject})}, kEnd, "no"); }),
      kAlreadyExists);
  EXPECT_EQ(Decode<std::string>(client.Await(client.SendWithStart({kWaiter, Here()}, kEnd, "two"))), "two");
}

TEST_P(SdkStart, AFailedRunIsRetriedByItsPolicyAndTheWaitFollowsIt) {
  const auto handle = Begin(
      [](WorkflowContext& context) -> Task<std::string> {
        co_await context.Sleep(1ms);
        const WorkflowInfo& info = context.Info();
        throw ApplicationError(
            {.message = std::format("{}{}", info.last_failure.value_or(Failure()).message, info.attempt)});
      },
      {.retry = RetryPolicy{.initial_interval = 20ms, .maximum_attempts = 3}});
  EXPECT_EQ(MessageOf<WorkflowError>([&] { client.Await(handle); }), "123");
  EXPECT_EQ(client.History(id, handle.first_run_id).back().attributes["retry"]["state"],
            "RETRY_STATE_IN_PROGRESS");
  EXPECT_EQ(client.History(id).back().attributes["retry"]["state"], "RETRY_STATE_MAXIMUM_ATTEMPTS");
  EXPECT_EQ(client.Count({.statuses = {RunStatus::kFailed}, .workflow_id = id}), 3);
}

INSTANTIATE_TEST_SUITE_P(All, SdkStart, kEverywhere, ModeName);

using SdkTiming = SdkFixture;

TEST_P(SdkTiming, ByDefaultOnlyTheWorkflowTaskHasATimeout) {
  Start(kWaiter);
  const auto spec = client.History(id).front().attributes["spec"];
  EXPECT_EQ(spec["task_timeout_ms"], 10'000);
  for (const char* key : {"run_timeout_ms", "execution_timeout_ms", "retry"})
    EXPECT_FALSE(spec.contains(key));
}

TEST_P(SdkTiming, TimersAndRetriesAreExactToTheMillisecond) {
  const auto timed = [](WorkflowContext& context) -> Task<std::string> {
    std::string took;
    for (const Duration length : {0ms, -5ms, 1ms, 10ms, 500ms}) {
      const TimePoint before = context.Now();
      co_await context.Sleep(length);
      took += std::format("{} ", context.Now() - before);
    }
    const TimePoint before = context.Now();
    co_await WhenAny(
        context.Execute(Activity<void()>{"Missing"}, {.start_to_close = 1h, .retry = {10ms, 1, {}, 4}}));
    co_return took + std::format("{}", context.Now() - before);
  };
  EXPECT_EQ(Play(timed), "1ms 1ms 1ms 10ms 500ms 30ms");
}

TEST_P(SdkTiming, ARunTimeoutIsRetriedAndTheExecutionTimeoutEndsTheChain) {
  Deploy(nullptr);
  const TimePoint start = environment->Now();
  const auto handle = client.Start(
      kWaiter, Here({.delay = 1h, .run_timeout = 10s, .execution_timeout = 25s, .retry = RetryPolicy()}));
  EXPECT_THAT(MessageOf<WorkflowError>([&] { client.Await(handle); }), HasSubstr("execution timeout of 25s"));
  EXPECT_EQ(environment->Now() - start, 1h + 25s);
  EXPECT_EQ(client.Describe(id).attempt, 3);  // 10 s, 1 s, 10 s, 2 s, and the last 2 s.
  EXPECT_EQ(client.Describe(id, handle.first_run_id).failure.value().type, "Run");
}

TEST_P(SdkTiming, ContinuingAsNewRestartsOnlyTheRunTimeout) {
  const TimePoint start = environment->Now();
  const auto loop = [](WorkflowContext& context) -> Task<std::string> {
    co_await context.Sleep(8s);
    co_await context.ContinueAsNew(kPlay);
    co_return "";
  };
  EXPECT_THROW(client.Await(Begin(loop, {.run_timeout = 10s, .execution_timeout = 1min})), WorkflowError);
  EXPECT_EQ(environment->Now() - start, 1min);
  EXPECT_EQ(client.Describe(id).status, RunStatus::kTimedOut);
}

TEST_P(SdkTiming, ADelayHoldsBackSignalsAndNotACancellation) {
  const TimePoint start = environment->Now();
  const auto clock = [](WorkflowContext& context) -> Task<std::string> {
    co_return co_await context.Receive(kEnd) + std::format("{}", context.Now());
  };
  const auto delayed = Begin(clock, {.delay = 2h});
  client.Send(id, kEnd, "at ");
  EXPECT_EQ(client.Describe(id).delayed_until, start + 2h);
  EXPECT_EQ(RefusalOf([&] { client.Ask(id, kWaits); }), kFailedPrecondition);
  EXPECT_EQ(client.Await(delayed), std::format("at {}", start + 2h));
  EXPECT_EQ(environment->Now(), start + 2h);

  Begin(clock, {.delay = 2h});
  client.Cancel(id);
  EXPECT_EQ(client.Describe(id).status, RunStatus::kCanceled);
}

INSTANTIATE_TEST_SUITE_P(Exact, SdkTiming, kOnSkippedTime, ModeName);

}  // namespace
}  // namespace swarmflow::test
