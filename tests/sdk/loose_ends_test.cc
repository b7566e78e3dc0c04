// Work and failures that a workflow's code leaves behind, and code that no longer fits its history.
#include "swarmflow/cleanup.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

class SdkLooseEnds : public SdkFixture {
 protected:
  Failure FailureOf(const WorkflowHandle<std::string>& run) {
    try {
      ADD_FAILURE() << "it completed with " << client.Await(run);
    } catch (const WorkflowError& error) {
      return error.GetFailure();
    }
    return {};
  }
};

Task<> Refuse(std::string message) {
  throw ApplicationError({.type = "Refused", .message = std::move(message)});
  co_return;
}

Task<std::string> HoldWithUndo(WorkflowContext& context, Saga& saga) {
  saga.Compensate(kEcho, "undo", AnHour());
  co_return co_await context.Execute(kHold, AnHour());
}

TEST_P(SdkLooseEnds, ACanceledSagaUndoesAStepOnlyOnceThatHasEnded) {
  const auto run = Begin([](WorkflowContext& context) -> Task<std::string> {
    Saga saga(context);
    co_return co_await saga.Run(HoldWithUndo(context, saga));
  });
  const std::string token = NextToken();
  client.Cancel(id);
  AwaitEvent("ActivityCancelRequested");
  EXPECT_EQ(CountEvents("ActivityScheduled"), 1);
  client.Complete(kHold, token, "it took effect");
  EXPECT_EQ(FailureOf(run).kind, Failure::Kind::kCanceled);
  EXPECT_LT(EventId("ActivityCompleted"), EventId("ActivityScheduled", 1));
}

Task<> FailBesideAStep(WorkflowContext& context) {
  co_await WhenAll(context.Execute(kHold, AnHour()), context.Spawn([](WorkflowContext& inner) -> Task<> {
    co_await Refuse(co_await inner.Receive(kEnd));
  }(context)));
}

Task<> Echo(WorkflowContext& context) { co_await context.Execute(kEcho, "clean up", AnHour()); }

TEST_P(SdkLooseEnds, CleanUpWaitsForTheStepsBesideOneThatFailed) {
  const auto run = Begin([](WorkflowContext& context) -> Task<std::string> {
    co_await Finally(context, FailBesideAStep(context), Echo(context));
    co_return "";
  });
  const std::string token = NextToken();
  client.Send(id, kEnd, "no");
  AwaitEvent("ActivityCancelRequested");
  EXPECT_EQ(CountEvents("ActivityScheduled"), 1);
  client.Complete(kHold, token, "");
  EXPECT_EQ(FailureOf(run).message, "no");
  EXPECT_EQ(CountEvents("ActivityCompleted"), 2);
}

TEST_P(SdkLooseEnds, AFailedCompensationFailsTheRunAfterTheRestHaveRun) {
  const Failure failure = FailureOf(Begin([](WorkflowContext& context) -> Task<std::string> {
    Saga saga(context);
    saga.Compensate(kEcho, "undo", AnHour());
    saga.Compensate(Refuse("no refund"));
    co_await saga.Run(Refuse("sold out"));
    co_return "";
  }));
  EXPECT_EQ(failure.type, "CompensationFailed");
  EXPECT_THAT(failure.message, HasSubstr("no refund"));
  ASSERT_TRUE(failure.cause);
  EXPECT_EQ(failure.cause->message, "sold out");
  EXPECT_EQ(CountEvents("ActivityCompleted"), 1);
}

TEST_P(SdkLooseEnds, AFailureThatNobodyAwaitsIsShownAndFailsTheRun) {
  const auto run = Begin([](WorkflowContext& context) -> Task<std::string> {
    context.Spawn(Refuse("detached")).Detach();
    const Future<void> later = context.Spawn(Refuse("read later"));
    context.Spawn(Refuse("forgotten"));
    co_await context.Receive(kEnd);
    std::ignore = co_await Try(later);
    co_return "";
  });
  Eventually([&] { return !client.Describe(id).dropped.empty(); });
  client.Send(id, kEnd, "");
  EXPECT_THAT(FailureOf(run).message, HasSubstr("forgotten"));
  EXPECT_THAT(client.Describe(id).dropped, ElementsAre(HasSubstr("forgotten")));
}

TEST_P(SdkLooseEnds, ALastActivityThatNobodyAwaitsStillRuns) {
  const auto run = Begin([](WorkflowContext& context) -> Task<std::string> {
    context.Execute(kEcho, "nobody serves this", {.start_to_close = 1h, .task_queue = "nowhere"}).Detach();
    context.Execute(kHold, AnHour());
    co_return "done";
  });
  const std::string token = NextToken();
  EXPECT_EQ(client.Describe(id).status, RunStatus::kRunning);
  client.Complete(kHold, token, "");
  EXPECT_EQ(client.Await(run), "done");
}

TEST_P(SdkLooseEnds, NorDoesContinuingAsNewLoseItOrARefusedMessage) {
  const auto run = Begin([](WorkflowContext& context) -> Task<std::string> {
    if (co_await context.Receive(kEnd) == "end") co_return "done";
    context.Send("nobody-has-this-id", kEnd, "");
    context.Execute(kHold, AnHour());
    co_return co_await context.ContinueAsNew(kPlay);
  });
  client.Send(id, kEnd, "continue");
  const std::string token = NextToken();
  client.Send(id, kEnd, "end");
  Eventually([&] { return !client.Describe(id).dropped.empty(); });
  EXPECT_THAT(client.Describe(id).dropped, ElementsAre(HasSubstr("nobody-has-this-id")));
  client.Complete(kHold, token, "");
  EXPECT_EQ(client.Await(run), "done");
}

template <bool kSwapped, bool kTogether>
Task<std::string> TwoCalls(WorkflowContext& context) {
  const Future<std::string> first = context.Execute(kEcho, kSwapped ? "b" : "a", AnHour());
  if (!kTogether) co_await first;
  if (!kTogether) co_await context.Receive(kEnd);
  const Future<std::string> second = context.Execute(kEcho, kSwapped ? "a" : "b", AnHour());
  co_await context.Receive(kEnd);
  co_return co_await first + co_await second;
}

TEST_P(SdkLooseEnds, CallsThatHaveChangedPlacesDoNotTradeResults) {
  const auto run = Begin(TwoCalls<false, true>);
  AwaitEvent("ActivityScheduled");
  Deploy(TwoCalls<true, true>);
  client.Send(id, kEnd, "");
  AwaitObstacle("changed places");
  Deploy(TwoCalls<false, true>);
  EXPECT_EQ(client.Await(run), "ab");
}

TEST_P(SdkLooseEnds, NorDoTheyWhenTheSecondIsYetToBeMade) {
  Begin(TwoCalls<false, false>);
  AwaitEvent("ActivityCompleted");
  Deploy(TwoCalls<true, false>);
  client.Send(id, kEnd, "");
  AwaitObstacle("changed places");
}

TEST_P(SdkLooseEnds, TheServerRefusesAResetThatTheWorkflowForbids) {
  Begin([](WorkflowContext& context) -> Task<std::string> {
    context.ForbidReset("it has moved money");
    co_return co_await context.Receive(kEnd);
  });
  AwaitEvent("WorkflowTaskCompleted");
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Reset(id, EventId("WorkflowTaskCompleted")); }),
              HasSubstr("it has moved money"));
}

TEST_P(SdkLooseEnds, AMigrationCarriesARunOverToCodeThatCouldNotReplayIt) {
  static constexpr Workflow<int(int)> kCounter{"Counter"};
  static constexpr Query<int()> kTotal{"total"};
  static constexpr Signal<int> kAdd{"add"};
  Serve([](Registry& registry) {
    registry.Register(kCounter, [](WorkflowContext& context, int total) -> Task<int> {
      while (true) context.SetMemo("total", total += co_await context.Receive(kAdd));
    });
  });
  const auto run = Start(kCounter, 1);
  client.Send(id, kAdd, 2);
  AwaitEvent("MemoUpdated");

  Serve([](Registry& registry) {
    const auto counter = [](WorkflowContext& context, int start) -> Task<int> {
      context.OnQuery(kTotal, std::make_shared<int>(start), [](int total) { return total; });
      co_await context.Sleep(1ms);
      co_return start* co_await context.Receive(kAdd);
    };
    const auto last_total = [](const std::vector<HistoryEvent>& history) -> int {
      return std::ranges::find_last(history, "MemoUpdated", &HistoryEvent::type)
          .front()
          .attributes["value"]["json"];
    };
    registry.Register(kCounter, counter, {.version = "2", .carry_over = last_total});
  });
  EXPECT_EQ(client.Ask(id, kTotal), 3);
  client.Send(id, kAdd, 10);
  EXPECT_EQ(client.Await(run), 30);
}

INSTANTIATE_TEST_SUITE_P(Modes, SdkLooseEnds, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
