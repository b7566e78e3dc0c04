#include <numeric>

#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

using Numbers = std::vector<int>;
using SdkWorkflow = SdkFixture;

constexpr Activity<int(int)> kDouble{"Double"};
constexpr Signal<int> kNumber{"number"};
constexpr Workflow<Numbers()> kScript{"Script"};

int Double(ActivityContext& /*context*/, int value) { return 2 * value; }

std::function<void(Registry&)> Script(Task<Numbers> (*code)(WorkflowContext&)) {
  return [code](Registry& worker) {
    worker.Register(kScript, code);
    worker.Register(kDouble, Double);
  };
}

Task<> Branch(WorkflowContext& context, int number, std::shared_ptr<Numbers> order) {
  co_await context.Sleep(100ms * (3 - number));
  order->push_back(number);
  co_await context.Execute(kDouble, number, {.start_to_close = 1min});
}

Task<Numbers> BranchesInReverse(WorkflowContext& context) {
  const auto order = std::make_shared<Numbers>();
  const TimePoint start = context.Now();
  std::vector<Future<void>> branches;
  for (int number = 0; number < 3; ++number)
    branches.push_back(context.Spawn(Branch(context, number, order)));
  co_await WhenAll(branches);
  order->push_back(context.Now() - start >= 300ms ? 1 : 0);
  co_return *order;
}

TEST_P(SdkWorkflow, BranchesThatFinishInReverseOrderReplayTheSame) {
  Serve(Script(BranchesInReverse));
  EXPECT_THAT(client.Await(Start(kScript)), ElementsAre(2, 1, 0, 1));
  Registry code;
  Script(BranchesInReverse)(code);
  EXPECT_NO_THROW(Replay(code, client.History(id)));
}

Task<Numbers> Races(WorkflowContext& context) {
  const Future<void> slow = context.Sleep(24h);
  const Future<int> quick = context.Execute(kDouble, 4, {.start_to_close = 1min});
  const auto winner = static_cast<int>(co_await WhenAny(slow, quick));
  const Future<void> later = context.Sleep(0ms);
  co_await later;
  const auto earliest = static_cast<int>(co_await WhenAny(later, slow, quick));
  slow.Cancel();
  co_await WhenAll(std::vector<Future<int>>());
  co_return Numbers{winner, co_await quick, earliest};
}

TEST_P(SdkWorkflow, WhenAnyGivesTheFirstToHaveEnded) {
  Serve(Script(Races));
  EXPECT_THAT(client.Await(Start(kScript)), ElementsAre(1, 8, 2));
  EXPECT_THAT(EventTypes(client, id), Contains("TimerCanceled"));
}

constexpr Query<Numbers()> kSeen{"seen"};
constexpr Query<int(int)> kSeenAt{"seen_at"};

Task<Numbers> Collect(WorkflowContext& context) {
  const auto seen = std::make_shared<Numbers>();
  context.OnQuery(kSeen, seen, [](const Numbers& numbers) { return numbers; });
  context.OnQuery(kSeenAt, seen, [](const Numbers& numbers, int index) { return numbers.at(index); });
  while (const int number = co_await context.Receive(kNumber)) seen->push_back(number);
  co_return *seen;
}

TEST_P(SdkWorkflow, AQuerySeesEarlierSignalsAddsNoEventAndOutlivesTheRun) {
  const auto handle = Start(kScript);
  client.Send(id, kNumber, 1);
  Serve(Script(Collect));
  client.Send(id, Signal<std::string>{kNumber.name}, "not a number");
  client.Send(id, kNumber, 2);
  EXPECT_THAT(client.Ask(id, kSeen), ElementsAre(1, 2));
  EXPECT_THAT(client.Ask(id, kWaits), ElementsAre("signal 'number'"));
  const std::int64_t length = client.Describe(id).history_events;
  EXPECT_EQ(client.Ask(id, kSeenAt, 1), 2);
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Ask(id, kSeenAt, 5); }), HasSubstr("range"));
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Ask(id, Query<int()>{"other"}); }),
              HasSubstr("it has: seen, seen_at"));
  EXPECT_EQ(client.Describe(id).history_events, length);

  client.Send(id, kNumber, 0);
  EXPECT_THAT(client.Await(handle), ElementsAre(1, 2));
  EXPECT_THAT(client.Ask(id, kSeen), ElementsAre(1, 2));
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Send(id, kNumber, 3); }), HasSubstr("already closed"));
}

constexpr Workflow<Numbers(Numbers)> kRelay{"Relay"};

Task<Numbers> Relay(WorkflowContext& context, Numbers seen) {
  for (int i = 0; i < 50; ++i) seen.push_back(co_await context.Receive(kNumber));
  if (seen.size() == 50) {
    context.SetMemo("first", seen.front());
    context.SetAttribute("stage", "relaying");
  }
  if (seen.size() < 1000) co_await context.ContinueAsNew(kRelay, seen, {.discard_history = seen.size() > 50});
  co_return seen;
}

TEST_P(SdkWorkflow, AThousandSignalsAreEachSeenOnceAndInOrderWhileTheRunContinuesAsNew) {
  const auto handle = Start(kRelay, {});
  Numbers sent(1000);
  std::ranges::iota(sent, 1);
  for (const int number : sent) {
    if (number == 135) Serve([](Registry& each) { each.Register(kRelay, Relay); });
    client.Send(id, kNumber, number);
  }
  EXPECT_EQ(client.Await(handle), sent);
  EXPECT_EQ(Decode<int>(client.Describe(id).memo.at("first")), 1);
  EXPECT_EQ(client.Describe(id).attributes.at("stage"), "relaying");
  EXPECT_EQ(client.Describe(id, handle.first_run_id).status, RunStatus::kContinuedAsNew);
  EXPECT_EQ(client.Count({.workflow_id = id}), 2);
}

Task<Numbers> CleansUp(WorkflowContext& context) {
  try {
    co_await WhenAll(context.Sleep(24h), context.Signaled(kNumber));
  } catch (const CanceledError&) {
    context.SetMemo("canceled", true);
  }
  co_await context.Shield(Branch(context, 2, std::make_shared<Numbers>()));
  throw CanceledError();
}

TEST_P(SdkWorkflow, CancellationIsThrownEvenBeforeTheFirstTask) {
  const auto handle = Start(kScript);
  client.Cancel(id);
  Serve(Script(CleansUp));
  EXPECT_THROW(client.Await(handle), WorkflowError);
  EXPECT_EQ(client.Describe(id).status, RunStatus::kCanceled);
  EXPECT_THAT(EventTypes(client, id), AllOf(Contains("MemoUpdated"), Contains("ActivityCompleted")));
  client.Cancel(id);
}

TEST_P(SdkWorkflow, TerminateNeedsNoWorkerAndFreesTheId) {
  const auto first = Start(kScript);
  AwaitObstacle("no worker polls task queue");
  EXPECT_THAT(MessageOf<RpcError>([&] { Start(kScript); }), HasSubstr(first.first_run_id));
  client.Terminate(id, "enough");
  const auto second = Start(kScript);
  Serve(Script(Races));
  EXPECT_EQ(client.Await(second).size(), 3);
  EXPECT_THAT(MessageOf<WorkflowError>([&] { client.Await(first); }), HasSubstr("terminated: enough"));
  EXPECT_THROW(client.Terminate(id), RpcError);
}

TEST_P(SdkWorkflow, ATerminatedRunAnswersQueriesOnlyIfItsCodeHasRun) {
  Start(kScript);
  client.Terminate(id);
  EXPECT_EQ(RefusalOf([&] { client.Ask(id, kSeen); }), RpcError::Code::kFailedPrecondition);
  Serve(Script(Collect));
  Start(kScript);
  client.Send(id, kNumber, 4);
  EXPECT_THAT(client.Ask(id, kSeen), ElementsAre(4));
  client.Terminate(id);
  EXPECT_THAT(client.Ask(id, kSeen), ElementsAre(4));
}

TEST_P(SdkWorkflow, AClosedOrUnknownWorkflowTakesACancellationAndNothingElse) {
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Send(id, kNumber, 1); }), HasSubstr("has no workflow"));
  Start(kScript);
  client.Terminate(id);
  EXPECT_EQ(RefusalOf([&] { client.Send(id, kNumber, 1); }), RpcError::Code::kNotFound);
  EXPECT_EQ(RefusalOf([&] { client.Terminate(id); }), RpcError::Code::kNotFound);
  client.Cancel(id);
  EXPECT_THAT(EventTypes(client, id), ElementsAre("WorkflowStarted", "WorkflowTerminated"));
}

TEST_P(SdkWorkflow, AnUncaughtActivityFailureFailsTheRunWithItsCauses) {
  static constexpr Activity<std::string()> kBroken{"Broken"};
  try {
    Deploy(
        [](WorkflowContext& context) -> Task<std::string> {
          co_return co_await context.Execute(
              kBroken, {.start_to_close = 1h, .retry = {.initial_interval = 1ms, .maximum_attempts = 3}});
        },
        [](Registry& each) {
          each.Register(kBroken,
                        [](ActivityContext&) -> std::string { throw ApplicationError({.type = "Broken"}); });
        });
    client.Await(Start(kPlay));
    ADD_FAILURE();
  } catch (const WorkflowError& error) {
    EXPECT_EQ(error.GetFailure().type, "ActivityError");
    EXPECT_EQ(error.GetFailure().cause->type, "Broken");
  }
  EXPECT_EQ(client.History(id).at(EventId("ActivityFailed") - 1).attributes["attempt"], 3);
  EXPECT_EQ(client.Count({.workflow_id = id}), 1);
}

Task<Numbers> Refuses(WorkflowContext& context) {
  co_await context.Sleep(1ms);
  throw ApplicationError({.type = "Refused", .message = "no"});
}

TEST_P(SdkWorkflow, AnApplicationErrorFailsTheRun) {
  Serve(Script(Refuses));
  EXPECT_EQ(MessageOf<WorkflowError>([&] { client.Await(Start(kScript)); }), "no");
  EXPECT_EQ(client.Describe(id).failure.value().type, "Refused");
}

Task<Numbers> HasABug(WorkflowContext& context) {
  co_await context.Until([] { return true; });
  throw std::logic_error("a bug");
}

Task<Numbers> SleepsFirst(WorkflowContext& context) {
  co_await context.Sleep(1ms);
  co_return Numbers{co_await context.Receive(kNumber)};
}

TEST_P(SdkWorkflow, ABugOrChangedCodeHoldsTheRunUntilItIsMended) {
  const auto handle = Start(kScript);
  Serve([](Registry& each) { each.Register(kRelay, Relay); });
  AwaitObstacle("has workflow type 'Script'");
  Serve(Script(HasABug));
  AwaitObstacle("a bug");
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Ask(id, kSeen); }), HasSubstr("a bug"));
  Serve(Script(SleepsFirst));
  AwaitEvent("TimerFired");

  Serve(Script(Collect));
  client.Send(id, kNumber, 7);
  AwaitObstacle("history has TimerStarted #1, but the workflow issued nothing");
  Serve(Script(SleepsFirst));
  EXPECT_THAT(client.Await(handle), ElementsAre(7));
}

TEST_P(SdkWorkflow, NamespacesKeepEqualIdsApart) {
  const Client other({.address = "127.0.0.1:1," + SharedCluster().ServerAddress(), .namespace_name = id});
  EXPECT_THAT(MessageOf<RpcError>([&] { std::ignore = other.List(); }), HasSubstr("there is no namespace"));
  EXPECT_THROW(Worker(other, {.task_queue = id}).Run(std::stop_token()), RpcError);
  client.CreateNamespace({id});
  other.Start(kScript, {.id = id, .task_queue = id});
  Serve(Script(Races));
  client.Await(Start(kScript));
  EXPECT_EQ(other.Describe(id).history_events, 1);
  EXPECT_EQ(other.Count(), 1);
}

INSTANTIATE_TEST_SUITE_P(Both, SdkWorkflow, kOnServer, ModeName);

}  // namespace
}  // namespace swarmflow::test
