#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Update<int(int)> kAdd{"add"};
constexpr Update<std::string()> kSlow{"slow"};

Task<int> AddTo(WorkflowContext& /*context*/, std::shared_ptr<int> total, int amount) {
  if (amount == 13) throw ApplicationError({.type = "Unlucky", .message = "not that"});
  if (amount == 666) throw std::logic_error("a bug in the handler");
  co_return * total += amount;
}

Task<std::string> SlowUpdate(WorkflowContext& context, std::shared_ptr<int> /*total*/) {
  co_return co_await context.Execute(kHold, AnHour());
}

Task<std::string> Counter(WorkflowContext& context) {
  const auto total = std::make_shared<int>();
  context.OnUpdate(kAdd, total, AddTo, [](const int&, int amount) {
    if (amount < 0) throw std::invalid_argument("too low");
  });
  context.OnUpdate(kSlow, total, SlowUpdate);
  const std::string how = co_await context.Receive(kEnd);
  if (how == "politely") co_await context.HandlersFinished();
  if (how == "continue") co_await context.ContinueAsNew(kPlay, {.discard_history = true});
  co_return std::to_string(*total);
}

class SdkUpdates : public SdkFixture {
 protected:
  // "rejected: ..." or "failed: ...", with the failure's type and message.
  static std::string ErrorOf(const std::function<void()>& call) {
    try {
      call();
    } catch (const UpdateError& error) {
      return std::format("{}: {} {}", error.Rejected() ? "rejected" : "failed", error.GetFailure().type,
                         error.what());
    }
    return "no error";
  }

  void BeginCounter() {
    handle = Begin(Counter);
    AwaitEvent("WorkflowTaskCompleted");
  }

  // Returns the token of the activity that its handler waits for.
  std::string BeginSlowUpdate() {
    Eventually([&] {
      EXPECT_EQ(RefusalOf([&] { client.Call(id, kSlow, {.id = "slow", .timeout = 100ms}); }),
                RpcError::Code::kTimedOut);
      return !client.Describe(id).pending_updates.empty();
    });
    return NextToken();
  }

  WorkflowHandle<std::string> handle;
};

TEST_P(SdkUpdates, ARejectionLeavesNoEventAndItsIdCanBeUsedAgain) {
  BeginCounter();
  EXPECT_EQ(ErrorOf([&] { client.Call(id, kAdd, -1, {.id = "one"}); }), "rejected: Exception too low");
  EXPECT_THAT(ErrorOf([&] { client.Call(id, Update<void()>{"other"}); }),
              AllOf(HasSubstr("rejected: UnknownUpdate"), HasSubstr("it has: add, slow")));
  EXPECT_THAT(ErrorOf([&] { client.Call(id, Update<int(std::string)>{"add"}, "text"); }),
              HasSubstr("not of the expected type"));
  EXPECT_EQ(client.Describe(id).history_events, 2);
  EXPECT_EQ(client.Call(id, kAdd, 5, {.id = "one"}), 5);
  EXPECT_THAT(EventTypes(client, id),
              ElementsAre("WorkflowStarted", "WorkflowTaskCompleted", "WorkflowTaskCompleted",
                          "UpdateAccepted", "UpdateCompleted"));
}

TEST_P(SdkUpdates, ARepeatGetsTheFirstOutcomeAfterContinuingClosingAndDeletion) {
  BeginCounter();
  EXPECT_EQ(client.Call(id, kAdd, 5, {.id = "one"}), 5);
  EXPECT_EQ(client.Call(id, kAdd, 100, {.id = "one"}), 5);
  EXPECT_EQ(CountEvents("UpdateAccepted"), 1);
  client.Send(id, kEnd, "continue");
  EXPECT_EQ(client.Call(id, kAdd, 100, {.id = "one"}), 5);
  EXPECT_EQ(client.Call(id, kAdd, 2), 2);
  client.Send(id, kEnd, "");
  EXPECT_EQ(client.Await(handle), "2");
  EXPECT_EQ(RefusalOf([&] { client.Call(id, kAdd, 1); }), RpcError::Code::kNotFound);
  client.Delete(id);
  EXPECT_EQ(client.Call(id, kAdd, 100, {.id = "one"}), 5);
}

TEST_P(SdkUpdates, AHandlersFailureOrBugGoesToItsCallerAndTheRunGoesOn) {
  BeginCounter();
  EXPECT_EQ(ErrorOf([&] { client.Call(id, kAdd, 13); }), "failed: Unlucky not that");
  EXPECT_EQ(CountEvents("UpdateCompleted"), 1);
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Call(id, kAdd, 666); }), HasSubstr("a bug in the handler"));
  EXPECT_EQ(client.Call(id, kAdd, 1), 1);
  EXPECT_EQ(CountEvents("UpdateAccepted"), 2);
}

TEST_P(SdkUpdates, ARunThatClosesUnderAHandlerFailsItsUpdate) {
  BeginCounter();
  BeginSlowUpdate();
  client.Send(id, kEnd, "");
  EXPECT_THAT(ErrorOf([&] { client.Call(id, kSlow, {.id = "slow"}); }),
              HasSubstr("failed: AcceptedUpdateCompletedWorkflow"));
  EXPECT_EQ(client.Await(handle), "0");
}

TEST_P(SdkUpdates, ARunCanWaitForItsHandlersWhileOthersAreServed) {
  BeginCounter();
  const std::string token = BeginSlowUpdate();
  client.Send(id, kEnd, "politely");
  EXPECT_EQ(client.Call(id, kAdd, 3), 3);
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Reset(id, EventId("WorkflowTaskCompleted", 2)); }),
              HasSubstr("handler was running"));
  EXPECT_THAT(client.Ask(id, kWaits), ElementsAre(HasSubstr("handlers")));
  client.Complete(kHold, token, "at last");
  EXPECT_EQ(client.Call(id, kSlow, {.id = "slow"}), "at last");
  EXPECT_EQ(client.Await(handle), "3");
  EXPECT_EQ(CountEvents("UpdateAccepted"), 2);
}

TEST_P(SdkUpdates, AnUpdateStartsTheWorkflowAndAgainIfItClosesFirst) {
  const StartSpec start(kPlay, Here());
  client.SendWithStart({kPlay, Here({.delay = 300ms})}, kEnd,
                       "");  // Its first task ends it before it takes any update.
  Deploy(Counter);
  EXPECT_EQ(client.CallWithStart(start, kAdd, 4), 4);
  EXPECT_EQ(client.CallWithStart(start, kAdd, 1), 5);
  EXPECT_EQ(client.Count({.workflow_id = id}), 2);
  EXPECT_EQ(
      RefusalOf([&] { client.CallWithStart({kPlay, Here({.id_conflict = IdConflict::kFail})}, kAdd, 1); }),
      RpcError::Code::kInvalidArgument);
}

TEST_P(SdkUpdates, AWorkflowThatNeverTakesTheUpdateIsStartedOnce) {
  Deploy([](WorkflowContext&) -> Task<std::string> { co_return "at once"; });
  EXPECT_EQ(RefusalOf([&] { client.CallWithStart({kPlay, Here()}, kAdd, 1); }), RpcError::Code::kNotFound);
  EXPECT_EQ(client.Count({.workflow_id = id}), 1);
}

INSTANTIATE_TEST_SUITE_P(All, SdkUpdates, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
