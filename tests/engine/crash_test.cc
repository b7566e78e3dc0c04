#include <atomic>
#include <numeric>

#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

constexpr Activity<void(int)> kRecord{"Record"};
constexpr Signal<int> kItem{"item"};
constexpr Workflow<std::vector<int>()> kTally{"Tally"};

Task<std::vector<int>> Tally(WorkflowContext& context) {
  std::vector<int> items;
  while (const int item = co_await context.Receive(kItem)) {
    co_await context.Execute(kRecord, item, {.start_to_close = 1h, .retry = {.maximum_attempts = 1}});
    co_await context.Sleep(1ms);
    items.push_back(item);
  }
  co_return items;
}

TEST(Crashes, NothingAcknowledgedIsLostOrDoubledWhenTheServerOrPostgresIsKilled) {
  TestCluster cluster;
  const Client client = cluster.MakeClient();
  std::mutex mutex;
  std::vector<int> executions;
  const WorkerThread worker(client, {.task_queue = "queue"}, [&](Worker& each) {
    each.Register(kTally, Tally);
    each.Register(kRecord, [&](ActivityContext&, int item) {
      const std::scoped_lock lock(mutex);
      executions.push_back(item);
    });
  });
  const auto handle = client.Start(kTally, {.id = "id", .task_queue = "queue"});

  std::atomic<int> acknowledged = 0;
  std::jthread sender([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) {
      client.Send("id", kItem, acknowledged + 1);
      ++acknowledged;
    }
  });
  std::set<pid_t> killed;
  for (int round = 0; round < 6; ++round) {
    WaitUntil([&, before = acknowledged.load()] { return acknowledged >= before + 20; });
    if (round % 3 != 0) killed.insert(cluster.KillPostgres());
    if (round % 3 == 1) continue;
    killed.insert(cluster.Server().Id());
    cluster.Server().Stop(SIGKILL);
    cluster.StartServer();
  }
  sender = {};
  client.Send("id", kItem, 0);

  EXPECT_EQ(killed.size(), 8);
  std::vector<int> expected(acknowledged);
  std::ranges::iota(expected, 1);
  EXPECT_EQ(client.Await(handle), expected);
  EXPECT_EQ(executions, expected);
}

constexpr Workflow<void(int)> kNap{"Nap"};

Task<> Nap(WorkflowContext& context, int millis) { co_await context.Sleep(Duration(millis)); }

TEST(Crashes, ARunThatSleepsOutsideTheServersMemoryIsWoken) {
  TestCluster cluster;
  const Client client = cluster.MakeClient();
  const WorkerThread worker(client, {.task_queue = "queue"}, [](Worker& each) { each.Register(kNap, Nap); });
  client.Start(kNap, 4000, {.id = "id", .task_queue = "queue"});
  WaitUntil([&] { return client.Describe("id").history_events > 1; });
  cluster.Server().Stop(SIGKILL);
  cluster.StartServer();
  // Listing reads only the database, and so does not load the run.
  WaitUntil([&] { return client.List(1).at(0).status == RunStatus::kCompleted; });
  EXPECT_THAT(EventTypes(client, "id"), Contains("TimerFired"));
}

TEST(Crashes, MoreWorkflowsThanTheServerCachesAreAllListedAndKept) {
  const Client client = SharedCluster().MakeClient();
  client.CreateNamespace("many");
  const Client many({.address = SharedCluster().ServerAddress(), .namespace_name = "many"});
  const WorkerThread worker(many, {.task_queue = "queue"},
                            [](Worker& each) { each.Register(kTally, Tally); });
  for (int i = 0; i < 1100; ++i) many.Start(kTally, {.id = std::to_string(i), .task_queue = "queue"});
  EXPECT_EQ(many.List(5000).size(), 1100);
  many.Send("0", kItem, 0);
  EXPECT_THAT(many.Await(WorkflowHandle<std::vector<int>>{"0"}), ElementsAre());
}

}  // namespace
}  // namespace swarmflow::test
