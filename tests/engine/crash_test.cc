#include <atomic>
#include <numeric>

#include "common/time.h"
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
  const WorkerThread worker(client, {.task_queue = "queue"}, [&](Registry& each) {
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

constexpr Update<int(int)> kDelegate{"delegate"};
constexpr Workflow<int(int)> kHelper{"Helper"};
constexpr Workflow<void()> kManager{"Manager"};

Task<int> Helper(WorkflowContext& context, int item) {
  co_await context.Send("tally", kItem, item);
  co_return item;
}

Task<int> Delegate(WorkflowContext& context, std::shared_ptr<int> total, int item) {
  co_return * total += co_await context.StartChild(kHelper, item).result;
}

Task<> Manager(WorkflowContext& context) {
  context.OnUpdate(kDelegate, std::make_shared<int>(), Delegate);
  co_await context.Receive(kItem);
}

TEST(Crashes, UpdatesChildrenAndMessagesEachTakeEffectOnce) {
  TestCluster cluster;
  const Client client = cluster.MakeClient();
  const WorkerThread worker(client, {.task_queue = "queue"}, [&](Registry& each) {
    each.Register(kTally, Tally);
    each.Register(kRecord, [](ActivityContext&, int) {});
    each.Register(kHelper, Helper);
    each.Register(kManager, Manager);
  });
  const auto tally = client.Start(kTally, {.id = "tally", .task_queue = "queue"});
  std::atomic<int> calls = 0;
  std::jthread caller([&](const std::stop_token& stop) {
    for (int item = 1; !stop.stop_requested(); calls = item++) {
      EXPECT_EQ(client.CallWithStart({kManager, {.id = "manager", .task_queue = "queue"}}, kDelegate, item),
                item * (item + 1) / 2);
    }
  });
  for (int round = 0; round < 6; ++round) {
    WaitUntil([&, before = calls.load()] { return calls >= before + 5; });
    if (round == 2) cluster.KillPostgres();
    cluster.Server().Stop(SIGKILL);
    cluster.StartServer();
  }
  caller = {};
  client.Send("tally", kItem, 0);
  EXPECT_EQ(client.Await(tally), std::views::iota(1, calls + 1) | std::ranges::to<std::vector>());
  EXPECT_EQ(client.Count({.workflow_type = "Helper"}), calls);
}

TEST(Crashes, ASchedulesMissedTimesMakeOneFiringAndADelayedStartIsKept) {
  TestCluster cluster;
  const Client client = cluster.MakeClient();
  client.CreateSchedule("often", {.cron = "@every 1s",
                                  .workflow = {kManager, {.task_queue = "nobody"}},
                                  .overlap = ScheduleSpec::Overlap::kAllow});
  client.Start(kHelper, 1, {.id = "delayed", .task_queue = "delayed", .delay = 2s});
  cluster.Server().Stop(SIGKILL);
  const TimePoint killed = WallClock();
  WaitUntil([&] { return WallClock() > killed + 3100ms; });
  cluster.StartServer();
  WaitUntil([&] { return client.Count({.task_queue = "nobody", .started_from = killed}) >= 2; });
  const std::vector<ScheduleInfo::Firing> firings = client.DescribeSchedule("often").firings;
  EXPECT_EQ(std::ranges::count_if(
                firings,
                [&](const auto& firing) { return firing.time > killed + 1s && firing.time < killed + 3s; }),
            0);
  EXPECT_EQ(client.DescribeTaskQueue("delayed").workflows.tasks, 1);
}

TEST(Crashes, AFrozenDatabaseIsNotHeldAgainstAnActivityThatNoWorkerHasYet) {
  TestCluster cluster;
  const Client client = cluster.MakeClient();
  static std::atomic<bool> deciding = false;
  static std::atomic<bool> frozen = false;
  const WorkerThread worker(client, {.task_queue = "queue"}, [&](Registry& each) {
    each.Register(kRecord, [](ActivityContext&, int) {});
    each.Register(kManager, [](WorkflowContext& context) -> Task<> {
      deciding = true;
      WaitUntil([] { return frozen.load(); });
      co_await context.Execute(kRecord, 1, {.start_to_close = 1s, .retry = {.maximum_attempts = 1}});
    });
  });
  const auto handle = client.Start(kManager, {.id = "id", .task_queue = "queue"});
  WaitUntil([] { return deciding.load(); });
  const std::vector<pid_t> backends = ChildrenOf(ChildrenOf(cluster.Server().Id()).at(0));
  for (const pid_t backend : backends) kill(backend, SIGSTOP);
  frozen = true;
  WaitUntil([&] { return client.Workers().at(0).activity_slots.used == 1; });
  WaitUntil([thaw = WallClock() + 1500ms] { return WallClock() > thaw; });
  for (const pid_t backend : backends) kill(backend, SIGCONT);
  EXPECT_NO_THROW(client.Await(handle));
}

constexpr Workflow<void(int)> kNap{"Nap"};

Task<> Nap(WorkflowContext& context, int millis) { co_await context.Sleep(Duration(millis)); }

TEST(Crashes, ARunThatSleepsOutsideTheServersMemoryIsWoken) {
  TestCluster cluster;
  const Client client = cluster.MakeClient();
  const WorkerThread worker(client, {.task_queue = "queue"},
                            [](Registry& each) { each.Register(kNap, Nap); });
  client.Start(kNap, 4000, {.id = "id", .task_queue = "queue"});
  WaitUntil([&] { return client.Describe("id").history_events > 1; });
  cluster.Server().Stop(SIGKILL);
  cluster.StartServer();
  // Listing reads only the database, and so does not load the run.
  WaitUntil([&] { return client.List().runs.at(0).status == RunStatus::kCompleted; });
  EXPECT_THAT(EventTypes(client, "id"), Contains("TimerFired"));
}

TEST(Crashes, MoreWorkflowsThanTheServerCachesAreAllListedAndKept) {
  const Client client = SharedCluster().MakeClient();
  client.CreateNamespace({"many"});
  const Client many({.address = SharedCluster().ServerAddress(), .namespace_name = "many"});
  const WorkerThread worker(many, {.task_queue = "queue"},
                            [](Registry& each) { each.Register(kTally, Tally); });
  for (int i = 0; i < 1100; ++i) many.Start(kTally, {.id = std::to_string(i), .task_queue = "queue"});
  EXPECT_EQ(many.List({}, 5000).runs.size(), 1000);
  EXPECT_EQ(many.Count(), 1100);
  many.Send("0", kItem, 0);
  EXPECT_THAT(many.Await(WorkflowHandle<std::vector<int>>{"0"}), ElementsAre());
}

}  // namespace
}  // namespace swarmflow::test
