// Determinism, changing the code of running workflows, and reset.
#include <spdlog/sinks/ringbuffer_sink.h>

#include "common/log.h"
#include "common/random.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

class SdkVersions : public SdkFixture {
 protected:
  // The replay checker's complaint, or nothing.
  std::string Check(PlayCode code) {
    Registry registry;
    registry.Register(kPlay, code);
    try {
      Replay(registry, client.History(id));
      return "";
    } catch (const ReplayError& error) {
      return error.what();
    }
  }
};

TEST_P(SdkVersions, RandomNumbersIdsAndSideEffectsAreTheSameInEveryReplay) {
  static std::atomic<int> calls;
  calls = 0;
  const PlayCode code = [](WorkflowContext& context) -> Task<std::string> {
    const std::string drawn =
        std::format("{} {} {} {} {}", context.NewId(), context.NewId(), context.RandomBelow(1'000'000),
                    context.RandomFraction(), context.SideEffect([] { return ++calls + SystemRandom(); }));
    const std::string recorded = co_await context.Execute(
        kEcho, std::format("{} {} {}", drawn, context.Now(), context.HistoryBytes()), AnHour());
    co_await context.Execute(kEcho, std::to_string(context.HistoryLength()), AnHour());
    co_return recorded.starts_with(drawn) ? drawn : "they differ";
  };
  const std::string first = Play(code);
  EXPECT_TRUE(IsUuid(first.substr(0, 36)));
  EXPECT_NE(first.substr(0, 36), first.substr(37, 36));
  EXPECT_EQ(Check(code), "");
  EXPECT_EQ(calls, 1);
  EXPECT_NE(Play(code).substr(19, 70), first.substr(19, 70));
}

TEST_P(SdkVersions, ASideEffectThatThrowsOrActsFailsTheTaskEvenIfItIsCaught) {
  Begin([](WorkflowContext& context) -> Task<std::string> {
    try {
      co_return context.SideEffect([&] { return context.NewId(); });
    } catch (const std::exception&) {
      co_return "swallowed";
    }
  });
  AwaitObstacle("a side effect failed: a query, a validator or a side effect may only read");
}

// No sink may be added while other threads log.
const auto kLogged = [] {
  auto sink = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(50);
  Log().sinks().push_back(sink);
  return sink;
}();

TEST_P(SdkVersions, TheLogIsQuietInReplay) {
  const PlayCode code = [](WorkflowContext& context) -> Task<std::string> {
    for (int i = 0; i < 3; ++i) {
      context.Log(LogLevel::kError, "line {}", i);
      co_await context.Sleep(1ms);
    }
    co_return "";
  };
  Play(code);
  EXPECT_EQ(Check(code), "");
  const auto ours = [&](const std::string& line) {
    return line.contains(std::format("Play '{}': line", id));
  };
  EXPECT_EQ(std::ranges::count_if(kLogged->last_formatted(), ours), 3);
}

Task<std::string> Finish(WorkflowContext& context, std::string word) {
  word = co_await context.Execute(kEcho, word, AnHour());
  co_return word + co_await context.Receive(kEnd);
}

Task<std::string> Original(WorkflowContext& context) {
  co_await context.Sleep(1ms);
  co_return co_await Finish(context, "old");
}

Task<std::string> WithPatch(WorkflowContext& context) {
  if (!context.Patched("no-sleep")) co_await context.Sleep(1ms);
  co_return co_await Finish(context, context.Patched("no-sleep") ? "new" : "old");
}

Task<std::string> WithDeprecation(WorkflowContext& context) {
  context.DeprecatePatch("no-sleep");
  co_return co_await Finish(context, "new");
}

Task<std::string> Final(WorkflowContext& context) { co_return co_await Finish(context, "new"); }

TEST_P(SdkVersions, ARunFromBeforeAPatchKeepsToTheOldBranch) {
  const auto handle = Begin(Original);
  AwaitEvent("ActivityCompleted");
  Deploy(WithPatch);
  client.Send(id, kEnd, "!");
  EXPECT_EQ(client.Await(handle), "old!");
  EXPECT_EQ(CountEvents("PatchMarked"), 0);
}

TEST_P(SdkVersions, APatchIsMarkedOnceThenDeprecatedThenRemoved) {
  Begin(WithPatch);
  AwaitEvent("ActivityCompleted");
  EXPECT_EQ(CountEvents("PatchMarked"), 1);
  EXPECT_EQ(Check(WithPatch), "");
  EXPECT_THAT(Check(Final),
              HasSubstr("history has PatchMarked (no-sleep), but the workflow issued ActivityScheduled"));
  EXPECT_EQ(Check(WithDeprecation), "");

  Begin(WithDeprecation, {.id_conflict = IdConflict::kTerminateExisting});
  AwaitEvent("ActivityCompleted");
  for (const PlayCode code : {WithPatch, WithDeprecation, Final}) EXPECT_EQ(Check(code), "");
}

TEST_P(SdkVersions, ChangedInputIsReportedByTheCheckerAndToleratedByAWorker) {
  const PlayCode changed = [](WorkflowContext& context) -> Task<std::string> {
    co_await context.Sleep(2h);
    co_return co_await Finish(context, "other");
  };
  const auto handle = Begin(Original);
  AwaitEvent("ActivityCompleted");
  EXPECT_THAT(
      Check(changed),
      HasSubstr(
          R"(with input "old", but the workflow issued ActivityScheduled #2 (Echo) with input "other")"));
  Deploy(changed);
  client.Send(id, kEnd, "!");
  EXPECT_EQ(client.Await(handle), "old!");
}

Task<std::string> TwoSteps(WorkflowContext& context) {
  std::string told = co_await context.Execute(kHold, AnHour());
  told += co_await context.Execute(kHold, AnHour());
  told += co_await context.Receive(kEnd);
  co_return told + co_await context.Receive(kEnd);
}

TEST_P(SdkVersions, AResetDoesAgainWhatFollowsATaskWithTheSignalsSince) {
  const auto handle = Begin(TwoSteps);
  client.Complete(kHold, NextToken(), "kept ");
  client.Complete(kHold, NextToken(), "dropped ");
  client.Send(id, kEnd, "again ");
  EXPECT_EQ(RefusalOf([&] { client.Reset(id, 1); }), RpcError::Code::kInvalidArgument);
  const std::int64_t point = EventId("WorkflowTaskCompleted", 1);
  client.Reset(id, point, "why");
  EXPECT_EQ(client.Describe(id, handle.first_run_id).status, RunStatus::kTerminated);
  EXPECT_EQ(EventId("WorkflowReset"), point);
  client.Complete(kHold, NextToken(), "redone ");
  client.Send(id, kEnd, "new");
  EXPECT_EQ(client.Await(handle), "kept redone again new");

  const std::string completed = client.Describe(id).run_id;
  client.Reset(id, EventId("WorkflowTaskCompleted"));
  client.Complete(kHold, NextToken(), "1 ");
  client.Complete(kHold, NextToken(), "2 ");
  EXPECT_EQ(client.Await(handle), "1 2 again new");
  EXPECT_EQ(client.Describe(id, completed).status, RunStatus::kCompleted);
  EXPECT_EQ(Check(TwoSteps), "");
}

TEST_P(SdkVersions, AResetRestartsWhatWasPendingAndEndsAChildThatCameLater) {
  const auto handle = Begin([](WorkflowContext& context) -> Task<std::string> {
    const Future<std::string> held = context.Execute(kHold, AnHour());
    co_await context.Receive(kEnd);
    const std::string drawn = context.NewId();
    co_await context.StartChild(kWaiter, {.id = drawn}).started;
    co_return co_await held;
  });
  const std::string stale = NextToken();
  client.Send(id, kEnd, "");
  Eventually([&] { return CountEvents("WorkflowTaskCompleted") == 3; });
  const std::string first_child = client.Describe(id).pending_children.at(0).workflow_id;
  client.Reset(id, EventId("WorkflowTaskCompleted", 1));
  AwaitStatus(first_child, RunStatus::kTerminated);
  AwaitEvent("ChildStarted");
  EXPECT_NE(client.Describe(id).pending_children.at(0).workflow_id, first_child);
  EXPECT_EQ(RefusalOf([&] { client.Complete(kHold, stale, ""); }), RpcError::Code::kNotFound);
  client.Complete(kHold, NextToken(), "afresh");
  EXPECT_EQ(client.Await(handle), "afresh");
}

Task<std::string> AwaitsItsChild(WorkflowContext& context) {
  const Child<std::string> child = context.StartChild(kWaiter, {.id = context.Info().workflow_id + "-child"});
  co_await child.started;
  co_return co_await child.result;
}

TEST_P(SdkVersions, AResetAdoptsAPendingChildWhetherItIsRunningOrHasEnded) {
  const auto handle = Begin(AwaitsItsChild);
  const std::string child = id + "-child";
  for (int reset = 0; reset < 2; ++reset) {
    Eventually([&] { return CountEvents("WorkflowTaskCompleted") == 2; });
    client.Reset(id, EventId("WorkflowTaskCompleted", 1));
  }
  client.Send(child, kEnd, "once");
  EXPECT_EQ(client.Await(handle), "once");
  client.Reset(id, EventId("WorkflowTaskCompleted", 1));
  EXPECT_EQ(client.Await(handle), "once");
  EXPECT_EQ(client.Count({.workflow_id = child}), 1);
}

TEST_P(SdkVersions, AResetOfAClosedRunLearnsWhatBecameOfItsChild) {
  const auto handle = Begin(AwaitsItsChild);
  Eventually([&] { return CountEvents("WorkflowTaskCompleted") == 2; });
  const std::string first = client.Describe(id).run_id;
  const std::int64_t point = EventId("WorkflowTaskCompleted", 1);
  client.Terminate(id);
  AwaitStatus(id + "-child", RunStatus::kTerminated);
  client.Reset(id, point);
  EXPECT_THAT(MessageOf<WorkflowError>([&] { client.Await(handle); }), HasSubstr("its parent closed"));
  client.Delete(id + "-child");
  client.Reset(id, point, "", first);
  EXPECT_THAT(MessageOf<WorkflowError>([&] { client.Await(handle); }),
              HasSubstr("was not there after its parent's reset"));
}

TEST_P(SdkVersions, AnIdempotencyKeyNamesOneCallThroughRetriesAResetAndChangedCode) {
  static constexpr Activity<std::string(std::string)> kKey{"Key"};
  static constexpr auto kThreeCalls = [](WorkflowContext& context) -> Task<std::string> {
    std::string keys;
    for (const char* input : {"a", "b", "a"})
      keys += co_await context.Execute(kKey, input, {.start_to_close = 1h, .retry = {1ms}});
    co_return keys;
  };
  const auto add_key = [](Registry& each) {
    each.Register(kKey, [](ActivityContext& context, const std::string&) {
      if (context.EarlierHeartbeat<std::string>() == context.IdempotencyKey())
        return context.IdempotencyKey();
      context.Heartbeat(context.IdempotencyKey());
      throw std::runtime_error("once more");
    });
  };
  Deploy(kThreeCalls, add_key);
  const auto handle = Start(kPlay);
  const std::string keys = client.Await(handle);
  EXPECT_EQ(std::set({keys.substr(0, 32), keys.substr(32, 32), keys.substr(64)}).size(), 3);

  Deploy(
      [](WorkflowContext& context) -> Task<std::string> {
        co_await context.Execute(kEcho, "this takes the first number", AnHour());
        co_return co_await kThreeCalls(context);
      },
      add_key);
  client.Reset(id, EventId("WorkflowTaskCompleted"));
  EXPECT_EQ(client.Await(handle), keys);
  EXPECT_NE(client.Await(Start(kPlay)).substr(0, 32), keys.substr(0, 32));
}

INSTANTIATE_TEST_SUITE_P(All, SdkVersions, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
