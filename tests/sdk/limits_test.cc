#include "common/contracts/limits.h"
#include "swarmflow/cleanup.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

constexpr Workflow<std::string(std::string)> kOverreach{"Overreach"};

Task<std::string> Overreach(WorkflowContext& context, std::string limit) {
  const std::string large(kMaxPayloadBytes - 100, 'x');
  const ActivityOptions nowhere{.start_to_close = 1h, .task_queue = "nobody"};
  for (int i = 0; i <= 20'000; ++i) {
    if (limit == "activities") context.Execute(kHold, nowhere);
    if (limit == "timers") std::ignore = context.Sleep(1h);
    if (limit == "children") context.StartChild(kWaiter);
    if (limit == "messages") context.Send("other", kEnd, "");
    if (limit == "attributes" && i <= 64) context.SetAttribute(std::to_string(i), "x");
    if (limit == "memo" && i < 2) context.SetMemo(std::to_string(i), large);
    if (limit == "task" && i < 17) context.Execute(kEcho, large, nowhere);
  }
  if (limit == "result") co_return std::string(10'000'000, 'x');
  while (limit == "events" || limit == "bytes") {
    for (int i = 0; i < (limit == "events" ? 66'000 : 15); ++i)
      context.SetMemo("key", limit == "events" ? "" : large);
    co_await context.Sleep(1ms);
  }
  co_return co_await context.Receive(kEnd);
}

class SdkLimits : public SdkFixture {
 protected:
  // Large tasks are slow, but not blocked.
  void ServeSlowly() {
    worker.emplace(client, WorkerOptions{.task_queue = id, .shutdown_grace = {}, .blocked_after = {}},
                   [](Registry& each) { each.Register(kOverreach, Overreach); });
  }
};

TEST_P(SdkLimits, ARunPushedPastEachCanStillBeDescribedAndTerminated) {
  const std::map<std::string, std::string> complaints = {
      {"activities", "20000 activities pending"},
      {"timers", "20000 timers pending"},
      {"children", "20000 children and messages"},
      {"messages", "20000 children and messages"},
      {"attributes", "64 attributes"},
      {"memo", "the memo is 4194"},
      {"task", "and the limit is 33554432"},
      {"result", "the workflow's result is 10000002 bytes, and the limit is 2097152"},
      {"events", "would have 264"},
      {"bytes", "the limits are 200000 and 134217728"}};
  ServeSlowly();
  for (const auto& [limit, complaint] : complaints) {
    SCOPED_TRACE(limit);
    client.Start(kOverreach, limit, Here({.task_timeout = 1min}));
    AwaitObstacle(complaint);
    EXPECT_EQ(client.Describe(id).pending_activity_count, 0);
    client.Terminate(id);
    EXPECT_EQ(client.Describe(id).status, RunStatus::kTerminated);
    client.Delete(id);
  }
}

INSTANTIATE_TEST_SUITE_P(Once, SdkLimits, ::testing::Values(Mode::kCached), ModeName);

using SdkSizes = SdkFixture;

TEST_P(SdkSizes, AHundredInputsOfAHundredKilobytesAreScheduledTogether) {
  const auto code = [](WorkflowContext& context) -> Task<std::string> {
    std::vector<Future<std::string>> all;
    for (int i = 0; i < 100; ++i) all.push_back(context.Execute(kEcho, std::string(100'000, 'x'), AnHour()));
    std::size_t total = 0;
    for (const Future<std::string>& each : all) total += (co_await each).size();
    co_return std::format("{} {}", total, context.ShouldContinueAsNew());
  };
  EXPECT_EQ(Play(code), "10000000 true");
  EXPECT_EQ(client.History(id).at(1).attributes["command_count"], 100);
}

TEST_P(SdkSizes, WhatIsTooLargeFailsOnlyItsCall) {
  const std::string large(kMaxPayloadBytes, 'x');
  EXPECT_EQ(RefusalOf([&] { client.Start(kOverreach, large, Here()); }), RpcError::Code::kInvalidArgument);
  EXPECT_EQ(RefusalOf([&] { client.Start(kWaiter, Here({.id = std::string(1001, 'x')})); }),
            RpcError::Code::kInvalidArgument);
  client.Start(kOverreach, large.substr(100),
               Here({.id = id + std::string(1000 - id.size(), 'x'), .delay = 24h}));
  const auto handle = Begin([](WorkflowContext& context) -> Task<std::string> {
    const std::string too_large(10'000'000, 'x');
    const auto child = co_await Try(context.StartChild(kOverreach, too_large).result);
    const auto signal = co_await Try(context.Send("other", kEnd, too_large));
    co_return child.error().type + signal.error().type + co_await context.Receive(kEnd);
  });
  EXPECT_THAT(MessageOf<RpcError>([&] { client.Send(id, kEnd, large); }),
              HasSubstr("is 2097154 bytes, and the limit is 2097152"));
  client.Send(id, kEnd, "!");
  EXPECT_EQ(client.Await(handle), "PayloadTooLargePayloadTooLarge!");
}

INSTANTIATE_TEST_SUITE_P(All, SdkSizes, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
