#include "swarmflow/cleanup.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

using SdkChildren = SdkFixture;

std::string ChildId(const WorkflowContext& context, const std::string& name = "child") {
  return context.Info().workflow_id + '/' + name;
}

TEST_P(SdkChildren, AParentGetsItsChildsResultOrFailure) {
  const auto parent = [](WorkflowContext& context) -> Task<std::string> {
    std::string told;
    for (const char* word : {"done", "fail"}) {
      const Child<std::string> child = context.StartChild(kWaiter);
      context.Send(child.id, kEnd, word);  // It follows the start, though that has not been answered.
      try {
        told += co_await child.result;
      } catch (const ChildError& error) {
        told += std::format(", {}: {}", ToString(error.Status()), error.Cause().message);
      }
    }
    co_return told;
  };
  EXPECT_EQ(Play(parent), "done, failed: it was told to");
  EXPECT_EQ(client.Describe(client.Describe(id).run_id + "-1").parent_id, id);
}

TEST_P(SdkChildren, EachWayOfClosingAppliesEachPolicy) {
  const auto parent = [](WorkflowContext& context) -> Task<std::string> {
    co_await context.StartChild(kWaiter, {.id = ChildId(context, "default")}).started;
    co_await context.StartChild(kWaiter, {.id = ChildId(context, "cancel")}, {ParentClose::kRequestCancel})
        .started;
    co_await context.StartChild(kWaiter, {.id = ChildId(context, "abandon")}, {ParentClose::kAbandon})
        .started;
    const std::string how = co_await context.Receive(kEnd);
    if (how == "fail") throw ApplicationError({.message = how});
    if (how == "continue") co_await context.ContinueAsNew(kWaiter, {.discard_history = true});
    co_return how;
  };
  Deploy(parent);
  for (const std::string how : {"complete", "fail", "continue", "terminate"}) {
    const std::string name = UniqueName();
    client.Start(kPlay, Here({.id = name}));
    AwaitStatus(name + "/abandon", RunStatus::kRunning);
    AwaitEvent("WorkflowTaskCompleted", name + "/abandon");
    if (how == "terminate") {
      client.Terminate(name);
    } else {
      client.Send(name, kEnd, how);
    }
    AwaitStatus(name + "/default", RunStatus::kTerminated);
    AwaitStatus(name + "/cancel", RunStatus::kCanceled);
    EXPECT_THAT(EventTypes(client, name + "/abandon"),
                ElementsAre("WorkflowStarted", "WorkflowTaskCompleted"));
  }
}

TEST_P(SdkChildren, AChildExistsEvenIfItsParentClosesAtOnce) {
  Play([](WorkflowContext& context) -> Task<std::string> {
    context.StartChild(kWaiter, {.id = ChildId(context)}, {ParentClose::kAbandon});
    context.StartChild(kWaiter, {.id = ChildId(context, "doomed")});
    context.Send(ChildId(context), kEnd, "last words");
    co_return "";
  });
  AwaitStatus(id + "/child", RunStatus::kCompleted);
  AwaitStatus(id + "/doomed", RunStatus::kTerminated);
}

TEST_P(SdkChildren, ATakenIdIsAnErrorToCatchAndItsOwnerIsLeftAlone) {
  const auto parent = [](WorkflowContext& context) -> Task<std::string> {
    const Child<std::string> first = context.StartChild(kWaiter, {.id = ChildId(context)});
    const auto second = co_await Try(context.StartChild(kWaiter, {.id = ChildId(context)}).result);
    co_await context.Send(first.id, kEnd, " then");
    std::string told = second.error().type + co_await first.result;
    co_await context.StartChild(kWaiter, {.id = ChildId(context)}).started;
    context.StartChild(kWaiter, {.id = ChildId(context, "stranger")});
    co_return told;
  };
  client.Start(kWaiter, Here({.id = id + "/stranger"}));
  EXPECT_EQ(Play(parent), "AlreadyExists then");
  AwaitStatus(id + "/child", RunStatus::kTerminated);
  client.Send(id + "/stranger", kEnd, "untouched");
  EXPECT_EQ(client.Await(WorkflowHandle<std::string>{id + "/stranger"}), "untouched");
}

TEST_P(SdkChildren, AParentFollowsItsChildsWholeChainAndCanCancelIt) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    if (!context.Info().parent_id.empty()) {
      if (context.Info().attempt == 1) throw ApplicationError({.message = "once"});
      co_await context.ContinueAsNew(kWaiter);
    }
    const Child<std::string> child =
        context.StartChild(kPlay, {.id = ChildId(context), .retry = RetryPolicy{.initial_interval = 1ms}});
    co_await context.Receive(kEnd);
    child.result.Cancel();
    co_return (co_await Try(child.result)).error().message;
  };
  const auto handle = Begin(code);
  Eventually([&] { return client.Count({.workflow_id = id + "/child"}) == 3; });
  EXPECT_EQ(client.Describe(id).pending_children.at(0).workflow_id, id + "/child");
  client.Send(id, kEnd, "");
  EXPECT_EQ(client.Await(handle), "canceled");
  EXPECT_EQ(client.Describe(id + "/child").status, RunStatus::kCanceled);
  EXPECT_EQ(CountEvents("ChildClosed"), 1);
}

TEST_P(SdkChildren, AnyWorkflowCanBeSignaledOrCanceledAndAMissingOneIsAnErrorToCatch) {
  const auto sender = [](WorkflowContext& context) -> Task<std::string> {
    const std::string other = ChildId(context, "other");
    co_await context.Cancel(other);
    co_await context.Receive(kEnd);
    co_await context.Cancel(other);
    const auto closed = co_await Try(context.Send(other, kEnd, ""));
    const auto unknown = co_await Try(context.Cancel("nobody has this id"));
    co_await context.Send(context.Info().workflow_id, kEnd, " and itself");
    co_return closed.error().type + unknown.error().type + co_await context.Receive(kEnd);
  };
  client.Start(kWaiter, Here({.id = id + "/other"}));
  const auto handle = Begin(sender);
  AwaitStatus(id + "/other", RunStatus::kCanceled);
  client.Send(id, kEnd, "");
  EXPECT_EQ(client.Await(handle), "NotFoundNotFound and itself");
}

INSTANTIATE_TEST_SUITE_P(All, SdkChildren, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
