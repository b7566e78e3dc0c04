#include <future>
#include <print>

#include "common/metrics.h"
#include "common/time.h"
#include "tests/cluster/ledger.h"
#include "tests/cluster/load.h"

namespace swarmflow::test {
namespace {

TEST(Scale, ShardsSpreadMoveToAJoinerAndAreHandedOverWithoutWaitingForALease) {
  Deployment cluster({.server_flags = {"--shard-lease", "3600"}});
  cluster.AddServer("h1", "history");
  ClientOptions hasty = cluster.OptionsFor("admin");
  hasty.patience = {};
  cluster.MakeClient().CheckHealth(/*this_server=*/true);
  EXPECT_THAT(MessageOf<RpcError>([&] { Client(hasty).CheckHealth(); }),
              HasSubstr("no server runs matching"));
  cluster.AddServer("m1", "matching");
  cluster.AddServer("both", "history,matching");
  cluster.AwaitSettled();
  cluster.AddLedgerWorker("w1");

  const Client client = cluster.MakeClient("h1");
  // The shards of the two services move at different moments.
  WaitUntil([&] {
    const std::vector<ClusterInfo::Server> servers = client.DescribeCluster().servers;
    return servers.size() == 3 && std::ranges::all_of(servers, [](const ClusterInfo::Server& server) {
             return std::max(server.history_shards, server.matching_shards) < 48;
           });
  });
  for (const std::string server : {"h1", "m1", "both"}) {
    const Client through = cluster.MakeClient(server);
    for (int i = 0; i < 10; ++i)
      through.Await(through.Start(kCustomer, LedgerQueue(i),
                                  {.id = server + std::to_string(i), .task_queue = LedgerQueue(i + 1)}));
    EXPECT_EQ(through.Workers().size(), kLedgerQueues);
    EXPECT_EQ(through.List({.workflow_id = "h10"}).runs.size(), 1);
    through.CreateNamespace({"from-" + server});
    ClientOptions elsewhere = cluster.OptionsFor("admin", "m1");
    elsewhere.namespace_name = "from-" + server;
    EXPECT_EQ(Client(elsewhere).Count(), 0);
  }

  cluster.At("both").process->Stop();
  cluster.AwaitSettled();
  for (int i = 0; i < 10; ++i)
    EXPECT_EQ(client.Describe("both" + std::to_string(i)).status, RunStatus::kCompleted);
  std::vector<std::string> describe = {"cluster", "describe", "--address", cluster.At("h1").Address()};
  describe.append_range(cluster.CredentialFlags("admin"));
  WaitUntil([&] { return SwarmctlJson(describe)["servers"][1]["matching_shards"] == 64; });
}

TEST(Scale, ARunSaysWhenItsHistoryServerCannotReachItsTaskQueue) {
  if (!HasNetworkNamespaces()) GTEST_SKIP() << "a partition needs root and iproute2";
  Deployment cluster({});
  const Node& history = cluster.AddServer("h1", "history");
  const Node& matching = cluster.AddServer("m1", "matching");
  cluster.AwaitSettled();
  const Client client = cluster.MakeClient("h1");
  const auto handle = client.Start(kSleeper, 1, {.id = "id", .task_queue = LedgerQueue(0)});
  history.host.CutFrom(matching.host.Address());
  WaitUntil([&] {
    return std::ranges::contains(
        client.Describe("id").obstacles,
        std::format("its history server cannot reach server {}, which has its task queue",
                    matching.Address()));
  });
  history.host.Heal();
  cluster.AddLedgerWorker("w1");
  EXPECT_NO_THROW(client.Await(handle));
}

TEST(Scale, AServerWithoutItsDatabaseTellsCallersSo) {
  Deployment cluster({});
  cluster.AddServer("server", "history,matching");
  cluster.MakeClient().CheckHealth();
  ClientOptions hasty = cluster.OptionsFor("admin");
  hasty.patience = {};
  cluster.database.CrashAndRestart([&] {
    WaitUntil([&] { return cluster.At("server").Log().contains("Connection refused"); });
    EXPECT_THAT(MessageOf<RpcError>([&] { Client(hasty).CheckHealth(); }),
                AllOf(HasSubstr("its database failed"), Not(HasSubstr("start one"))));
  });
  EXPECT_NO_THROW(cluster.MakeClient().CheckHealth());
}

TEST(Scale, AnOverloadedServerRefusesAndTheSdkComesBack) {
  Deployment cluster({});
  cluster.AddServer("server", "history,matching", {"--max-calls", "1"});
  const Client client = cluster.MakeClient();
  client.Start(kSleeper, 1, {.id = "id", .task_queue = "nobody"});
  // An update waits for a worker, and holds the one place.
  auto holder = std::async(std::launch::async, [&] {
    return MessageOf<RpcError>([&] { client.Call("id", Update<void()>{"any"}); });
  });
  ClientOptions hasty = cluster.OptionsFor("admin");
  hasty.patience = {};
  WaitUntil([&] {
    try {
      return Client(hasty).Count() < 0;
    } catch (const RpcError& error) {
      return std::string_view(error.what()).contains("overloaded");
    }
  });
  auto patient = std::async(std::launch::async, [&] { return client.Count(); });
  EXPECT_EQ(patient.wait_for(200ms), std::future_status::timeout);
  Client(hasty).Terminate("id");
  EXPECT_EQ(patient.get(), 1);
  EXPECT_THAT(holder.get(), HasSubstr("has already closed"));
}

TEST(Scale, ABacklogWaitsInTheDatabaseAndIsServedOldestFirst) {
  constexpr int kRuns = 500;
  constexpr Workflow<void(std::string)> kHeavy{"Heavy"};
  Deployment cluster({});
  Node& server = cluster.AddServer("server", "history,matching");
  const Client client = cluster.MakeClient();
  for (int i = 0; i < kRuns; ++i)
    client.Start(kHeavy, std::string(200'000, 'x'), {.id = std::to_string(i), .task_queue = "later"});
  WaitUntil(
      [&] { return std::stoi(cluster.database.Sql("SELECT count(*) FROM swarmflow.backlog")) > kRuns / 2; });
  server.Start();
  WaitUntil([&] { return client.DescribeTaskQueue("later").workflows.tasks == kRuns; });
  EXPECT_THAT(client.Describe("7").obstacles, Contains(HasSubstr("no worker polls")));
  client.Delete("8");

  const WorkerThread worker(client, {.task_queue = "later", .workflow_slots = 1}, [&](Registry& each) {
    // NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine takes its parameters by value.
    each.Register(kHeavy, [](WorkflowContext&, std::string) -> Task<> { co_return; });
  });
  WaitUntil([&] { return client.Count({.statuses = {RunStatus::kCompleted}}) == kRuns - 1; });
  EXPECT_LT(client.Describe("50").close_time, client.Describe("250").close_time);
  EXPECT_EQ(cluster.database.Sql("SELECT count(*) FROM swarmflow.backlog"), "0");
}

TEST(Drill, DISABLED_memory) {
  constexpr int kRuns = 100'000;
  Deployment cluster({});
  Node& server = cluster.AddServer("server", "history,matching");
  cluster.AddLedgerWorker("w1");
  const Client client = cluster.MakeClient();
  const auto start_all = [&](const std::string& kind, auto workflow, auto input, const std::string& queue) {
    InParallel(kRuns, [&](int i) {
      client.Start(workflow, input, {.id = kind + std::to_string(i), .task_queue = queue});
    });
    WaitUntil([&] { return client.DescribeTaskQueue(LedgerQueue(0)).workflows.tasks == 0; });
  };
  const auto measure = [&](const char* state) {
    std::vector<double> millis;
    for (int i = 0; i < 21; ++i) {
      const Stopwatch watch;
      client.Await(
          client.Start(kCustomer, LedgerQueue(0), {.id = UniqueName(), .task_queue = LedgerQueue(0)}));
      millis.push_back(watch.Seconds() * 1000);
    }
    std::ranges::sort(millis);
    const std::string status = ReadFile(std::format("/proc/{}/status", server.process->Id()));
    const double megabytes = std::stod(status.substr(status.find("VmHWM:") + 6)) * 1024 / 1e6;
    std::println("{:<42} peak {:4.0f} MB; a new workflow takes {:.1f} ms, at worst {:.1f}", state, megabytes,
                 millis[10], millis.back());
    EXPECT_LT(megabytes, 300);
    EXPECT_LT(millis.back(), 1000);
  };
  measure("empty");
  start_all("asleep", kSleeper, 86'400'000, LedgerQueue(0));
  measure("100,000 asleep");
  start_all("unpolled", kSleeper, 1, "nobody");
  measure("and 100,000 workflow tasks with no worker");
  start_all("waiting", kCustomer, "nobody", LedgerQueue(0));
  measure("and 100,000 activities with no worker");
  server.Start();
  client.Await(client.Start(kSleeper, 1, {.id = "first", .task_queue = LedgerQueue(0)}));
  measure("after a restart");
  EXPECT_EQ(client.DescribeTaskQueue("nobody").workflows.tasks, kRuns);
  EXPECT_EQ(client.DescribeTaskQueue("nobody").activities.tasks, kRuns);
}

TEST(Drill, DISABLED_takeover) {
  constexpr int kRuns = 1000;
  Deployment cluster({});
  cluster.AddFourServers();
  cluster.AddLedgerWorker("w1");
  const Client client = cluster.MakeClient("m1");
  for (int round = 0; round < 4; ++round) {
    // Their timers fall due just after the kill, and nothing but the takeover wakes them.
    const TimePoint kill_at = WallClock() + 4s;
    InParallel(kRuns, [&](int i) {
      client.Start(kSleeper, (kill_at + 500ms - WallClock()).count(),
                   {.id = std::format("{}-{}", round, i), .task_queue = LedgerQueue(i)});
    });
    std::this_thread::sleep_until(kill_at);
    // A killed server is missed at once, and a frozen one only when its lease runs out.
    const bool frozen = round % 2 == 1;
    cluster.At("h1").process->Signal(frozen ? SIGSTOP : SIGKILL);
    WaitUntil([&] {
      std::this_thread::sleep_for(200ms);
      return cluster.database.Sql("SELECT count(*) FROM swarmflow.runs WHERE status = 0") == "0";
    });
    const auto last =
        FromMillis(std::stoll(cluster.database.Sql("SELECT max(close_ms) FROM swarmflow.runs")));
    std::println("the last of {} runs had completed {} after the {}, with a lease of 10 s", kRuns,
                 last - kill_at, frozen ? "freeze" : "kill");
    EXPECT_EQ(last - kill_at > 8s, frozen);
    EXPECT_LT(last - kill_at, 12s);
    cluster.database.Sql("DELETE FROM swarmflow.lost_servers");  // Or it would come back on probation.
    cluster.At("h1").Start();
    cluster.AwaitSettled();
  }
}

}  // namespace
}  // namespace swarmflow::test
