// Cancellation, scopes, clean-up and waiting; and activities that are ended by their tokens.
#include "swarmflow/cleanup.h"
#include "swarmflow/semaphore.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

using SdkCancel = SdkFixture;
using Trace = std::shared_ptr<std::string>;

template <OnCancel kHow>
Task<std::string> CancelHeld(WorkflowContext& context) {
  const Future<std::string> held = context.Execute(kHold, AnHour(kHow));
  co_await context.Receive(kEnd);
  held.Cancel();
  const auto outcome = co_await Try(held);
  context.SetMemo("outcome", outcome ? *outcome : outcome.error().message);
  co_return co_await context.Receive(kEnd);
}

TEST_P(SdkCancel, TryAsksTheActivityAndDoesNotWait) {
  Begin(CancelHeld<OnCancel::kTry>);
  const std::string token = NextToken();
  EXPECT_FALSE(client.Heartbeat(token));
  client.Send(id, kEnd, "");
  AwaitEvent("MemoUpdated");
  EXPECT_TRUE(client.Heartbeat(token));
  client.Fail(token, CanceledError().GetFailure());
  EXPECT_EQ(client.History(id).at(EventId("ActivityFailed") - 1).attributes["failure"]["kind"], "CANCELED");
  EXPECT_EQ(ActivityOptions().on_cancel, OnCancel::kTry);
}

TEST_P(SdkCancel, WaitGivesWhateverTheActivityEndsWith) {
  const std::vector<std::pair<std::function<void(const std::string&)>, std::string>> endings = {
      {[&](const std::string& token) { client.Fail(token, CanceledError().GetFailure()); }, "canceled"},
      {[&](const std::string& token) { client.Complete(kHold, token, "too late"); }, "too late"},
      {[&](const std::string& token) { client.Fail(token, {.message = "not retried"}); },
       "activity Hold failed: not retried"}};
  Deploy(CancelHeld<OnCancel::kWait>);
  for (const auto& [end, expected] : endings) {
    client.Start(kPlay, Here({.id_conflict = IdConflict::kTerminateExisting}));
    const std::string token = NextToken();
    client.Send(id, kEnd, "");
    AwaitEvent("ActivityCancelRequested");
    EXPECT_TRUE(client.Describe(id).memo.empty());
    end(token);
    AwaitEvent("MemoUpdated");
    EXPECT_EQ(Decode<std::string>(client.Describe(id).memo.at("outcome")), expected);
  }
}

TEST_P(SdkCancel, AbandonTellsTheActivityNothing) {
  Begin(CancelHeld<OnCancel::kAbandon>);
  const std::string token = NextToken();
  client.Send(id, kEnd, "");
  AwaitEvent("MemoUpdated");
  EXPECT_FALSE(client.Heartbeat(token));
  client.Complete(kHold, token, "");
  EXPECT_THAT(EventTypes(client, id),
              AllOf(Contains("ActivityCompleted"), Not(Contains("ActivityCancelRequested"))));
}

TEST_P(SdkCancel, OneThatNoWorkerHasStartedEndsAtOnce) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    const Future<std::string> queued =
        context.Execute(kHold, {.start_to_close = 1h, .task_queue = "nobody", .on_cancel = OnCancel::kWait});
    co_await context.Sleep(1ms);
    queued.Cancel();
    co_return (co_await Try(queued)).error().message;
  };
  EXPECT_EQ(Play(code), "canceled");
  EXPECT_EQ(CountEvents("ActivityStarted"), 0);
}

Task<> Note(WorkflowContext& context, Trace trace, std::string word) {
  *trace += co_await context.Execute(kEcho, word, AnHour());
}

Task<> SleepThenNote(WorkflowContext& context, Trace trace, std::string word, Duration length) {
  co_await context.Sleep(length);
  co_await Note(context, std::move(trace), std::move(word));
}

Task<> Nest(WorkflowContext& context, Trace trace) {
  const Future<void> inner = context.Spawn(SleepThenNote(context, trace, "inner ", 1h));
  const Future<void> shielded = context.Shield(SleepThenNote(context, trace, "shielded ", 50ms));
  std::ignore = co_await Try(inner);
  *trace += context.Canceled() ? "canceled " : "";
  std::ignore =
      co_await Try(Note(context, trace, "sticky "));  // The scope stays canceled, so this never starts.
  co_await shielded;
}

TEST_P(SdkCancel, AScopeCancelsWhatIsNestedInItAndNothingElse) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    const auto trace = std::make_shared<std::string>();
    const Future<void> scope = context.Spawn(Nest(context, trace));
    context.Spawn(Note(context, trace, "unstarted ")).Cancel();
    co_await context.Sleep(1ms);
    scope.Cancel();
    co_await scope;
    co_await Note(context, trace, "outside");
    co_return *trace;
  };
  EXPECT_EQ(Play(code), "canceled shielded outside");
  EXPECT_EQ(CountEvents("ActivityScheduled"), 2);
}

Task<std::string> Steps(WorkflowContext& context, Saga& saga, Trace trace) {
  saga.Compensate(Note(context, trace, "undo-1 "));
  saga.Compensate(Activity<void(int)>{"Missing"}, 0,
                  {.start_to_close = 1h, .schedule_to_start = 1ms, .retry = {.maximum_attempts = 1}});
  saga.Compensate(Note(context, trace, "undo-3 "));
  const std::string how = co_await context.Receive(kEnd);
  if (how == "fail") throw ApplicationError({.message = how});
  co_return how;
}

Task<> Publish(WorkflowContext& context, Trace trace) {
  co_await Note(context, trace, "finally");
  context.SetMemo("trace", *trace);
}

TEST_P(SdkCancel, CleanUpRunsAfterSuccessFailureAndCancellation) {
  Deploy([](WorkflowContext& context) -> Task<std::string> {
    const auto trace = std::make_shared<std::string>();
    Saga saga(context);
    co_return co_await Finally(context, saga.Run(Steps(context, saga, trace)), Publish(context, trace));
  });
  for (const std::string how : {"done", "fail", "cancel"}) {
    Start(kPlay);
    if (how == "cancel") {
      client.Cancel(id);
    } else {
      client.Send(id, kEnd, how);
    }
    Eventually([&] { return client.Describe(id).status != RunStatus::kRunning; });
    // One compensation fails, so even the canceled run has not been undone.
    const RunDescription end = client.Describe(id);
    EXPECT_EQ(end.status, how == "done" ? RunStatus::kCompleted : RunStatus::kFailed);
    EXPECT_EQ(Decode<std::string>(end.memo.at("trace")), how == "done" ? "finally" : "undo-3 undo-1 finally");
  }
}

TEST_P(SdkCancel, WaitsTakeTimeoutsAndLeaveNoTimerBehind) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    const auto trace = std::make_shared<std::string>();
    const bool never = co_await context.Until([] { return false; }, 5ms);
    context.Spawn(Note(context, trace, "noted"));
    const bool soon = co_await context.Until([&] { return !trace->empty(); }, 1h);
    const bool silent = !co_await context.Receive(Signal<int>{"silent"}, 5ms);
    const auto late = co_await Try(WithTimeout(context, 5ms, SleepThenNote(context, trace, " late", 1h)));
    co_await WithTimeout(context, 1h, Note(context, trace, " in time"));
    context.SetMemo("result", std::format("{} {} {} {} {}", never, soon, silent, late.error().type, *trace));
    co_await context.Until([] { return false; }, 1h);
    co_return "";
  };
  Begin(code);
  AwaitEvent("MemoUpdated");
  const RunDescription run = client.Describe(id);
  EXPECT_EQ(Decode<std::string>(run.memo.at("result")), "false true true Scope noted in time");
  EXPECT_EQ(run.pending_timer_count, 1);
  EXPECT_THAT(client.Ask(id, kWaits), ElementsAre(HasSubstr("cancellation_test.cc:")));
  client.Cancel(id);
  AwaitStatus(id, RunStatus::kCanceled);
}

Task<> Guarded(WorkflowContext& context, Semaphore semaphore, Trace trace, char name) {
  const Semaphore::Permit permit = co_await semaphore.Acquire();
  *trace += name;
  co_await context.Sleep(name == 'a' ? 1h : 1ms);
  *trace += '.';
}

TEST_P(SdkCancel, ASemaphoreAdmitsInOrderAndACanceledTaskKeepsNoPermit) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    const auto trace = std::make_shared<std::string>();
    const Semaphore two(context, 2);
    std::vector<Future<void>> tasks;
    for (const char name : std::string("abcde"))
      tasks.push_back(context.Spawn(Guarded(context, two, trace, name)));
    tasks[2].Cancel();
    co_await tasks[4];
    tasks[0].Cancel();
    const Semaphore::Permit first = co_await two.Acquire();
    const Semaphore::Permit second = co_await two.Acquire();
    co_return *trace;
  };
  EXPECT_EQ(Play(code), "ab.d.e.");
}

INSTANTIATE_TEST_SUITE_P(All, SdkCancel, kEverywhere, ModeName);

using SdkTokens = SdkFixture;

TEST_P(SdkTokens, AnAttemptOutlivesItsWorkerAndOnlyTheCurrentTokenCounts) {
  const PlayCode code = [](WorkflowContext& context) -> Task<std::string> {
    co_return co_await context.Execute(kHold, {.start_to_close = 1h, .retry = {.initial_interval = 300ms}});
  };
  const auto handle = Begin(code);
  const std::string first = NextToken();
  Eventually([&] {
    return client.Describe(id).pending_activities.at(0).state == PendingActivity::State::kDeferred;
  });
  Deploy(code);
  client.Heartbeat(first, Encode(7));
  EXPECT_EQ(client.Describe(id).pending_activities.at(0).heartbeat, Encode(7));
  client.Fail(first, {.message = "again"});
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, first, "in the backoff"); }), RpcError::Code::kNotFound);
  const std::string second = NextToken();
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, first, "stale"); }), RpcError::Code::kNotFound);
  EXPECT_EQ(RefusalOf([&] { client.Heartbeat(first); }), RpcError::Code::kNotFound);
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, second.substr(0, 9), ""); }),
            RpcError::Code::kInvalidArgument);
  client.Complete(kHold, second, "current");
  client.Complete(kHold, second, "a repeat");
  EXPECT_EQ(RefusalOf([&] { client.Fail(second, {}); }), RpcError::Code::kNotFound);
  EXPECT_EQ(client.Await(handle), "current");
}

TEST_P(SdkTokens, ATokenIsRefusedAfterATimeoutOrOnceTheRunHasClosed) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    std::ignore =
        co_await Try(context.Execute(kHold, {.start_to_close = 500ms, .retry = {.maximum_attempts = 1}}));
    co_return co_await context.Execute(kHold, AnHour());
  };
  Begin(code);
  const std::string timed_out = NextToken();
  const std::string orphaned = NextToken();
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, timed_out, ""); }), RpcError::Code::kNotFound);
  client.Terminate(id);
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, orphaned, ""); }), RpcError::Code::kNotFound);
}

INSTANTIATE_TEST_SUITE_P(All, SdkTokens, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
