// Incidents at full size, with separate processes: code that crashes workers, a bulk operation under kills,
// one team's flood, and a server that flaps.
#include <future>
#include <print>
#include <random>

#include "tests/cluster/ledger.h"
#include "tests/cluster/load.h"
#include "worker_sdk/examples/encryption.h"

namespace swarmflow::test {
namespace {

std::vector<std::string> Against(const Deployment& cluster, std::vector<std::string> words,
                                 const std::string& token = "admin") {
  words.insert(words.end(), {"--address", cluster.OptionsFor(token).address});
  words.append_range(cluster.CredentialFlags(token));
  return words;
}

using Crashes = ::testing::TestWithParam<std::string>;

TEST_P(Crashes, TheCulpritAmongAHundredIsNamedAndTheOthersFinish) {
  Deployment cluster({});
  const Node& server = cluster.AddServer("server", "history,matching");
  const Client client = cluster.MakeClient();
  for (int i = 0; i < 100; ++i)
    client.Start(kRisky, i == 3 ? GetParam() : "",
                 {.id = std::format("run-{}", i), .task_queue = LedgerQueue(0)});
  Node& worker = cluster.AddLedgerWorker("w1");
  int crashes = 0;
  const auto is_named = [&] { return client.Describe("run-3").stuck_reason.contains("crash"); };
  WaitUntil(
      [&] {
        if (!worker.process->Running()) {
          ++crashes;
          worker.Start();
        }
        return client.Count({.statuses = {RunStatus::kCompleted}}) == 99 && is_named();
      },
      2min);
  EXPECT_THAT(crashes, AllOf(testing::Ge(2), testing::Le(6)));
  const nlohmann::json stuck = SwarmctlJson(Against(cluster, {"workflow", "list", "--stuck"}));
  ASSERT_EQ(stuck.size(), 1);
  EXPECT_EQ(stuck[0]["id"], "run-3");
  EXPECT_THAT(server.Log(), HasSubstr("of workflow 'run-3' (Risky) seems to crash its worker"));
  std::println("the worker crashed {} times", crashes);
}

INSTANTIATE_TEST_SUITE_P(All, Crashes, ::testing::Values("workflow", "activity"),
                         [](const auto& each) { return each.param; });

TEST(Bulk, TerminatingTenThousandRunsFinishesThroughKillsOfSwarmctlAndTheServer) {
  constexpr int kRuns = 10'000;
  Deployment cluster({});
  Node& server = cluster.AddServer("server", "history,matching");
  const Client client = cluster.MakeClient();
  InParallel(kRuns + 1, [&](int i) {
    client.Start(kSleeper, 1,
                 {.id = i < kRuns ? std::format("load-{}", i) : "spared", .task_queue = "nobody"});
  });
  EXPECT_EQ(SwarmctlJson(Against(cluster, {"workflow", "list", "--stuck"})).size(), kRuns + 1);
  std::vector<std::string> command =
      Against(cluster, {"workflow", "terminate", "--all", "--id-prefix", "load-", "--stuck"});
  EXPECT_THAT(Swarmctl(command).errors,
              HasSubstr("this would terminate 10,000 workflows in namespace 'default'; add --yes"));
  EXPECT_THAT(Swarmctl(Against(cluster, {"workflow", "delete", "--all", "--yes"}, "writer")).errors,
              HasSubstr("admin"));

  command.insert(command.begin(), {ProgramPath("swarmctl")});
  command.emplace_back("--yes");
  Process swarmctl({.command = command, .errors = cluster / "swarmctl.log"});
  const RunFilter terminated{.statuses = {RunStatus::kTerminated}};
  WaitUntil([&] { return client.Count(terminated) > 0; });
  swarmctl.Stop(SIGKILL);
  server.Stop(SIGKILL, 128 + SIGKILL);
  EXPECT_LT(std::stoi(cluster.database.Sql("SELECT count(*) FROM swarmflow.runs WHERE status = 4")), kRuns)
      << "the kills came too late";
  server.Start();

  const nlohmann::json end =
      SwarmctlJson(Against(cluster, {"bulk", "wait", client.BulkOperations().at(0).id}));
  EXPECT_EQ(end["done"], kRuns);
  EXPECT_EQ(end["skipped"], 0);
  EXPECT_EQ(client.Count(terminated), kRuns);
  EXPECT_EQ(client.Describe("spared").status, RunStatus::kRunning);
}

TEST(Bulk, AnOperationOnStuckRunsSparesThoseThatHaveFoundAWorker) {
  static constexpr Workflow<void()> kSleep{"Sleep"};
  constexpr int kRuns = 3000;
  Deployment cluster({});
  cluster.AddServer("server", "history,matching");
  const Client client = cluster.MakeClient();
  InParallel(kRuns, [&](int i) { client.Start(kSleep, {.id = std::format("{}", i), .task_queue = "late"}); });

  const std::string operation = client.StartBulk({.stuck = true}, {.kind = BulkAction::Kind::kTerminate});
  const WorkerThread worker(client, {.task_queue = "late", .workflow_slots = 1}, [](Registry& each) {
    each.Register(kSleep, [](WorkflowContext& context) -> Task<> { co_await context.Sleep(1h); });
  });

  WaitUntil([&] { return !client.Workers().empty(); });
  const std::int64_t done_before = client.DescribeBulk(operation).done;
  WaitUntil([&] { return client.DescribeBulk(operation).close_time.has_value(); });
  constexpr int kPagesUnderWay = 2 * 200;
  EXPECT_LE(client.DescribeBulk(operation).done, done_before + kPagesUnderWay);
}

TEST(Codec, NoPlainPayloadReachesTheDatabaseAndAWorkerWithoutTheKeyLosesNothing) {
  static constexpr Workflow<std::string(std::string)> kSecrets{"Secrets"};
  static constexpr Activity<std::string(std::string)> kKeep{"Keep"};
  static constexpr Signal<std::string> kTell{"tell"};
  static constexpr Update<std::string(std::string)> kSwap{"swap"};
  const auto register_all = [](Registry& each) {
    each.Register(kSecrets, [](WorkflowContext& context, std::string word) -> Task<std::string> {
      if (word.ends_with("child")) co_return word;
      context.OnUpdate(kSwap, std::make_shared<int>(),
                       [](WorkflowContext&, std::shared_ptr<int>, std::string text) -> Task<std::string> {
                         co_return text;
                       });
      context.SetMemo("later", word);
      std::string all = context.SideEffect([&] { return word; });
      all += co_await context.Execute(kKeep, word, {.start_to_close = 1h, .retry = {1ms}, .local = true});
      all += co_await context.StartChild(kSecrets, word + " child").result;
      co_return all + co_await context.Receive(kTell);
    });
    each.Register(kKeep, [](ActivityContext& context, const std::string& word) {
      context.Heartbeat(word);
      if (context.Info().attempt < 3) throw ApplicationError({.message = word, .details = Encode(word)});
      return context.EarlierHeartbeat<std::string>().value();
    });
  };
  Deployment cluster({});
  cluster.AddServer("server", "history,matching");
  const auto client_with = [&](char digit) {
    ClientOptions options = cluster.OptionsFor("admin");
    options.codec =
        std::make_shared<examples::AesCodec>(examples::AesCodec({{"key", std::string(64, digit)}}));
    return Client(options);
  };
  const auto rows_with = [&](const std::string& text) {
    return std::stoi(cluster.database.Sql(std::format(R"sql(
      SELECT count(*) FROM (SELECT events FROM swarmflow.history UNION ALL SELECT attempt FROM swarmflow.attempts
        UNION ALL SELECT answer FROM swarmflow.requests UNION ALL SELECT message FROM swarmflow.messages
        UNION ALL SELECT schedule FROM swarmflow.schedules UNION ALL SELECT operation FROM swarmflow.bulk_operations) stored(bytes)
      WHERE position('{}'::bytea IN bytes) > 0)sql",
                                                      text)));
  };
  const Client client = client_with('1');
  const auto handle = client.Start(
      kSecrets, "plain", {.id = "id", .task_queue = "secrets", .memo = {{"first", Encode("plain")}}});
  client.CreateSchedule("yearly",
                        {.cron = "@yearly", .workflow = {kSecrets, "plain", {.task_queue = "secrets"}}});
  {
    const WorkerThread worker(client, {.task_queue = "secrets", .cached_runs = 0}, register_all);
    EXPECT_EQ(client.Call("id", kSwap, "plain"), "plain");
    WaitUntil([&] { return std::ranges::contains(EventTypes(client, "id"), "ChildClosed"); });
    EXPECT_THAT(Swarmctl(Against(cluster, {"workflow", "describe", "id"})).output,
                HasSubstr("through codec aes-256-gcm"));
  }
  client.StartBulk({.workflow_id = "id"},
                   {.kind = BulkAction::Kind::kSignal, .signal = "tell", .input = Encode("plain")});
  for (const auto& [other, complaint] : {std::pair(cluster.MakeClient(), "give that to ClientOptions::codec"),
                                         {client_with('2'), "the key is wrong"}}) {
    const WorkerThread worker(other, {.task_queue = "secrets"}, register_all);
    WaitUntil([&] { return client.Describe("id").stuck_reason.contains(complaint); });
  }
  const WorkerThread worker(client, {.task_queue = "secrets"}, register_all);
  EXPECT_EQ(client.Await(handle), "plainplainplain childplain");
  EXPECT_EQ(Decode<std::string>(client.Describe("id").memo.at("first")), "plain");
  EXPECT_EQ(rows_with("plain"), 0);
  cluster.MakeClient().Start(kSecrets, "plain", {.id = "without", .task_queue = "nobody"});
  EXPECT_EQ(rows_with("plain"), 1);
}

// Three workers of one activity, which notes when it runs.
class Tenants {
 public:
  static constexpr Workflow<void(int)> kBatch{"Batch"};
  static constexpr Activity<void()> kSend{"Send"};

  Tenants() : server(cluster.AddServer("server", "history,matching")), client(cluster.MakeClient()) {
    workers_.emplace_back(client, WorkerOptions{.task_queue = "batches"}, [](Registry& each) {
      each.Register(kBatch, [](WorkflowContext& context, int count) -> Task<> {
        std::vector<Future<void>> all;
        for (int i = 0; i < count; ++i)
          all.push_back(context.Execute(kSend, {.start_to_close = 1h, .task_queue = "mail"}));
        co_await WhenAll(all);
      });
    });
    client.SetQueueLimits("mail", {.per_second = 50});
  }

  void Start(const std::string& team, int runs, int activities) const {
    InParallel(runs, [&](int i) {
      client.Start(
          kBatch, activities,
          {.id = team + std::to_string(i), .task_queue = "batches", .priority = {.fairness_key = team}});
    });
  }
  void AwaitBacklog(std::uint64_t tasks) const {
    WaitUntil(
        [&] {
          return std::this_thread::sleep_for(100ms),
                 client.DescribeTaskQueue("mail").activities.tasks >= tasks;
        },
        5min);
  }
  void AddWorkers() {
    for (int i = 0; i < 3; ++i) {
      workers_.emplace_back(client, WorkerOptions{.task_queue = "mail"}, [this, i](Registry& each) {
        each.Register(kSend, [this, i](ActivityContext& context) {
          const std::scoped_lock lock(mutex_);
          sent_.push_back({context.Info().workflow_id, i, WallClock()});
        });
      });
    }
  }

  struct Sent {
    std::string workflow_id;
    int worker;
    TimePoint time;
  };
  std::vector<Sent> AwaitSent(std::size_t count) {
    WaitUntil([&] {
      const std::scoped_lock lock(mutex_);
      return sent_.size() >= count;
    });
    const std::scoped_lock lock(mutex_);
    return sent_;
  }

  Deployment cluster{{}};
  Node& server;
  const Client client;

 private:
  std::mutex mutex_;
  std::vector<Sent> sent_;
  std::list<WorkerThread> workers_;
};

TEST(Sharing, AKeyWhoseTasksWaitInTheDatabaseGetsItsTurnsAndALimitOutlivesItsServer) {
  Tenants tenants;
  tenants.Start("early", 300, 100);
  tenants.AwaitBacklog(30'000);
  tenants.Start("few", 1, 10);
  tenants.AwaitBacklog(30'010);
  tenants.Start("late", 300, 100);
  tenants.AwaitBacklog(60'010);
  ASSERT_EQ(tenants.cluster.database.Sql("SELECT count(*) FROM swarmflow.backlog WHERE fairness_key = 'few'"),
            "1");
  tenants.server.Start();
  EXPECT_EQ(tenants.client.DescribeTaskQueue("mail").limits.per_second, 50);
  const TimePoint before = WallClock();
  tenants.AddWorkers();
  tenants.client.Await(WorkflowHandle<void>{"few0"}, 1min);
  const std::vector<Tenants::Sent> sent = tenants.AwaitSent(10);
  EXPECT_LT(sent.size(), 1000);
  EXPECT_LE(sent.size(), 2 + ((WallClock() - before) / 20ms));
}

TEST(Drill, DISABLED_sharing) {
  for (const int runs : {5, 100'000}) {
    Tenants tenants;
    tenants.Start("flood", runs, 100'000 / runs);
    tenants.AwaitBacklog(100'000);
    tenants.AddWorkers();
    const std::size_t first = tenants.AwaitSent(50).size();
    std::vector<Tenants::Sent> sent = tenants.AwaitSent(first + 501);
    const double rate =
        500 / std::chrono::duration<double>(sent[first + 500].time - sent[first].time).count();
    const TimePoint asked = WallClock();
    tenants.Start("few", 1, 10);
    tenants.client.Await(WorkflowHandle<void>{"few0"});
    sent = tenants.AwaitSent(0);
    const Duration waited =
        std::ranges::find_last(sent, "few0", &Tenants::Sent::workflow_id).front().time - asked;
    std::println("100,000 tasks of {} runs: {:.2f} a second; the last of another key's ten started after {}",
                 runs, rate, waited);
    EXPECT_NEAR(rate, 50, 2.5);
    EXPECT_LT(waited, 1s);
    EXPECT_EQ(std::set(std::from_range, sent | std::views::transform(&Tenants::Sent::worker)).size(), 3);
  }
}

// Kills the server, and starts it again on a new port, and so under a new name.
void RestartElsewhere(Node& server, int life) {
  server.Stop(SIGKILL, 128 + SIGKILL);
  *std::next(std::ranges::find(server.command, "--listen")) =
      std::format("{}:{}", server.host.Address(), 17'500 + life);
  server.Start();
}

TEST(Flapping, ADeadServerIsMissedAtOnceAndOneThatKeepsDyingGetsNoShards) {
  Deployment cluster({.server_flags = {"--shard-lease", "3600"}});
  cluster.AddServer("steady", "history,matching");
  Node& flapper = cluster.AddServer("flapper", "history,matching");
  const Client client = cluster.MakeClient("steady");
  for (int life = 0; life < 2; ++life) {
    cluster.AwaitSettled();
    // A long life, as far as the cluster can tell, and so a long probation.
    cluster.database.Sql("UPDATE swarmflow.servers SET started_at = now() - interval '1 hour'");
    RestartElsewhere(flapper, life);
    WaitUntil([&] {
      return std::ranges::contains(client.DescribeCluster().servers,
                                   *std::next(std::ranges::find(flapper.command, "--listen")),
                                   &ClusterInfo::Server::address);
    });
  }
  const auto shards_of = [&](bool on_probation) {
    const std::vector<ClusterInfo::Server> servers = client.DescribeCluster().servers;
    const auto found = std::ranges::find(servers, on_probation, &ClusterInfo::Server::on_probation);
    return servers.size() != 2 || found == servers.end()
               ? -1
               : static_cast<int>(found->history_shards + found->matching_shards);
  };
  WaitUntil([&] { return shards_of(false) == 128 && shards_of(true) == 0; });
  cluster.At("steady").Stop(SIGTERM, 0);
  cluster.AwaitSettled();
}

TEST(Drill, DISABLED_flapping) {
  static constexpr Workflow<void()> kBusy{"Busy"};
  static constexpr Activity<void()> kStep{"Step"};
  constexpr int kRuns = 12;
  Deployment cluster({});
  for (const char* name : {"a", "b", "flapper"}) cluster.AddServer(name, "history,matching");
  cluster.AwaitSettled();
  const Client client = cluster.MakeClient();
  std::array<std::atomic<int>, kRuns> steps{};
  std::list<WorkerThread> workers;
  for (int run = 0; run < kRuns; ++run) {
    const std::string name = std::to_string(run);
    workers.emplace_back(cluster.MakeClient(), WorkerOptions{.task_queue = name}, [&](Registry& each) {
      each.Register(kBusy, [](WorkflowContext& context) -> Task<> {
        while (!context.ShouldContinueAsNew()) co_await context.Execute(kStep, {.start_to_close = 1min});
        co_await context.ContinueAsNew(kBusy);
      });
      each.Register(kStep, [&made = steps.at(run)](ActivityContext&) {
        std::this_thread::sleep_for(20ms);
        ++made;
      });
    });
    client.Start(kBusy, {.id = name, .task_queue = name});
  }
  const auto speeds_during = [&](const std::function<void()>& action) {
    for (std::atomic<int>& made : steps) made = 0;
    const TimePoint start = WallClock();
    action();
    std::vector<double> speeds;
    for (const int made : steps)
      speeds.push_back(made / std::chrono::duration<double>(WallClock() - start).count());
    return speeds;
  };
  WaitUntil([&] { return std::ranges::all_of(steps, [](int made) { return made > 20; }); });
  const std::vector<double> calm = speeds_during([] { std::this_thread::sleep_for(10s); });
  std::mt19937 random(::testing::UnitTest::GetInstance()->random_seed());
  for (int round = 0; round < 3; ++round) {
    const std::vector<double> flapping = speeds_during([&] {
      for (int life = 4 * round; life < 4 * (round + 1); ++life) {
        RestartElsewhere(cluster.At("flapper"), life);
        std::this_thread::sleep_for(Duration(std::uniform_int_distribution(2000, 8000)(random)));
      }
    });
    const auto [least, most] = std::ranges::minmax(std::views::zip_transform(std::divides(), flapping, calm));
    std::println("through kills {} to {}, {} runs kept {:.0f} to {:.0f}% of their speed", (4 * round) + 1,
                 4 * (round + 1), kRuns, 100 * least, 100 * most);
    EXPECT_GT(least, 0.5);
  }
}

}  // namespace
}  // namespace swarmflow::test
