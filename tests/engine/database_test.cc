#include <absl/strings/str_split.h>

#include <pqxx/pqxx>

#include <future>

#include "common/random.h"
#include "history/postgres/commit.h"
#include "history/postgres/list.h"
#include "history/postgres/schema.h"
#include "server/cluster/membership.h"
#include "server/postgres/private_postgres.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

// Stands for an operator's PostgreSQL.
class Database : public ::testing::Test {
 protected:
  template <class T>
  T ValueOf(const std::string& sql) {
    return connection.Execute(sql, {}).one_field().as<T>();
  }

  static history::Batch OneEvent() {
    history::Batch batch;
    batch.runs[MakeUuid()] = {.key = {"default", "id"}, .chunks = {{1, "event"}}};
    return batch;
  }

  // A `swarmflow-server start`, and a client of it.
  struct Started {
    std::unique_ptr<Process> process;
    Client client;
  };

  Started StartServer(const std::string& name) {
    const fs::path log = folder / name;
    auto process = std::make_unique<Process>(
        ProcessOptions{.command = {ProgramPath("swarmflow-server"), "start", "--db", url, "--listen",
                                   "127.0.0.1:0", "--shard-lease", "2"},
                       .errors = log});
    std::string text;
    WaitUntil([&] { return (text = ReadFile(log)).contains("127.0.0.1") && text.ends_with('\n'); });
    return {
        std::move(process),
        Client(
            {.address =
                 std::vector<std::string>(absl::StrSplit(text.substr(text.find("127.0.0.1")), '\n')).front(),
             .patience = 1min})};
  }

  TempFolder folder;
  // A path far longer than a socket's may be.
  server::PrivatePostgres postgres{folder / std::string(150, 'd')};
  std::string url = postgres.Url();
  history::Connection connection{url};
};

constexpr Activity<void()> kFlaky{"Flaky"};
constexpr Update<void()> kPoke{"poke"};
constexpr Workflow<void(int)> kFamily{"Family"};

// Uses every table: a retry, an update, a child that it leaves running, and a second run.
Task<> Family(WorkflowContext& context, int part) {
  const auto poked = std::make_shared<bool>(part != 0);
  context.OnUpdate(kPoke, poked, [](WorkflowContext&, std::shared_ptr<bool> flag) -> Task<> {
    *flag = true;
    co_return;
  });
  co_await context.Execute(kFlaky, {.start_to_close = 1h, .retry = {.initial_interval = 1ms}});
  co_await context.Until([&] { return *poked; });
  if (part == 1) co_return;
  if (part == 2) co_await context.Sleep(1h);
  co_await context.StartChild(kFamily, 2).started;
  co_await context.ContinueAsNew(kFamily, 1);
}

TEST_F(Database, AfterRetentionTheTablesReturnToTheirFormerRowCounts) {
  history::Migrate(connection);
  const Started server = StartServer("server");
  const Client& client = server.client;
  const WorkerThread worker(client, {.task_queue = "queue"}, [](Registry& each) {
    each.Register(kFamily, Family);
    each.Register(kFlaky, [](ActivityContext& context) {
      if (context.Info().attempt == 1) throw std::runtime_error("once");
    });
  });
  client.Start(kFamily, 0, {.id = "open", .task_queue = "nobody"});
  WaitUntil([&] { return !client.Workers().empty(); });
  const auto row_counts = [&] {
    // A request id is kept for a day, whatever the retention.
    connection.Execute(
        "UPDATE swarmflow.requests SET made_at = now() - interval '25 hours' WHERE workflow_id <> 'open'",
        {});
    std::map<std::string, int> counts;
    for (const auto& table :
         connection.Execute("SELECT tablename FROM pg_tables WHERE schemaname = 'swarmflow'", {})) {
      counts[table[0].as<std::string>()] =
          ValueOf<int>("SELECT count(*) FROM swarmflow." + table[0].as<std::string>());
    }
    return counts;
  };
  const std::map<std::string, int> before = row_counts();

  for (int i = 0; i < 50; ++i)
    client.CallWithStart({kFamily, 0, {.id = std::to_string(i), .task_queue = "queue"}}, kPoke);
  WaitUntil([&] { return client.Count() == 151 && client.Count({.statuses = {RunStatus::kRunning}}) == 1; });
  client.UpdateNamespace({"default", 1h});
  EXPECT_EQ(client.Describe("7").status, RunStatus::kCompleted);
  EXPECT_GT(row_counts().at("history"), before.at("history") + 150);

  client.UpdateNamespace({"default", 1ms});
  WaitUntil([&] { return row_counts() == before; });
  EXPECT_THAT(MessageOf<RpcError>([&] { std::ignore = client.Describe("7"); }), HasSubstr("has no workflow"));
  EXPECT_EQ(client.Describe("open").status, RunStatus::kRunning);
}

TEST_F(Database, APageOfRunsReadsOnlyItsOwnRowsWithNoStatisticsOrStaleOnes) {
  history::Migrate(connection);
  connection.Execute("ALTER TABLE swarmflow.runs SET (autovacuum_enabled = false)", {});
  const auto insert = [&](int first, int last) {
    connection.Execute(R"sql(
      INSERT INTO swarmflow.runs (run_id, namespace, workflow_id, generation, chain_id, shard, workflow_type,
                                  task_queue, status, start_ms, close_ms)
      SELECT uuidv7(), 'default', i, 1, uuidv7(), 0, repeat((i % 10)::text, 255), 'queue',
             CASE i % 100 WHEN 0 THEN 2 ELSE 1 END, least(i, 1000000), i
      FROM generate_series($1::int, $2::int) AS i)sql",
                       {first, last});
  };
  const auto rows_read = [&] {
    connection.Execute("SELECT pg_stat_force_next_flush()", {});
    return ValueOf<int>(
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'runs'");
  };
  std::array<pb::ListFilter, 3> filters;
  filters[1].set_workflow_type(std::string(255, '0'));  // Its index is then the deepest, as in a large table.
  filters[2].add_statuses(static_cast<pb::RunStatus>(2));
  const auto check_pages = [&] {
    for (const pb::ListFilter& filter : filters) {
      const int before = rows_read();
      const pb::RunSummary last = history::ListRuns(connection, "default", filter, std::nullopt, 100).at(99);
      EXPECT_EQ(history::ListRuns(connection, "default", filter, {{last.start_time_ms(), last.run_id()}}, 100)
                    .size(),
                100);
      // The planner may look at an index's ends.
      EXPECT_THAT(rows_read() - before, ::testing::AllOf(::testing::Ge(200), ::testing::Le(210)))
          << filter.DebugString();
    }
  };
  insert(1, 30'000);
  check_pages();

  connection.Execute("TRUNCATE swarmflow.runs", {});
  insert(1'000'001, 1'000'060);
  connection.Execute("ANALYZE swarmflow.runs", {});
  insert(1, 30'000);
  check_pages();
}

TEST_F(Database, IsDurableAndMigratesOnceHoweverOftenItIsAsked) {
  EXPECT_EQ(ValueOf<std::string>("SELECT current_setting('fsync') || current_setting('synchronous_commit')"),
            "onon");
  const std::vector<std::string> start = {
      ProgramPath("swarmflow-server"), "start", "--db", url, "--listen", "127.0.0.1:0"};
  EXPECT_THAT(RunProgram(start).errors,
              HasSubstr("schema version 0, and this server needs 3; run `swarmflow-server migrate"));
  const auto migrate = [&] {
    return RunProgram({ProgramPath("swarmflow-server"), "migrate", "--db", url}).status;
  };
  auto beside = std::async(std::launch::async, migrate);
  EXPECT_EQ(migrate(), 0);
  EXPECT_EQ(beside.get(), 0);
  EXPECT_EQ(history::Migrate(connection), 0);

  connection.Execute("INSERT INTO swarmflow.migrations VALUES (4, 3)", {});
  EXPECT_NO_THROW(history::CheckSchema(connection));
  EXPECT_EQ(history::Migrate(connection), 0);
  connection.Execute("INSERT INTO swarmflow.migrations VALUES (99, 98)", {});
  EXPECT_THAT(RunProgram(start).errors, HasSubstr("schema version 99, and this server knows only up to 3"));
}

TEST_F(Database, EveryTableCanBePublishedAndARolesTimeoutsDoNotApply) {
  history::Migrate(connection);
  connection.Execute("CREATE PUBLICATION everything FOR ALL TABLES", {});
  for (const auto& row :
       connection.Execute("SELECT tablename FROM pg_tables WHERE schemaname = 'swarmflow'", {}))
    EXPECT_NO_THROW(
        connection.Execute(std::format("DELETE FROM swarmflow.{} WHERE random() > 1", row[0].view()), {}));
  connection.Execute("ALTER ROLE swarmflow SET statement_timeout = '5s'", {});
  connection.Execute("ALTER ROLE swarmflow SET idle_session_timeout = '5s'", {});
  EXPECT_EQ(
      history::Connection(url)
          .Execute("SELECT current_setting('statement_timeout') || current_setting('idle_session_timeout')",
                   {})
          .one_field()
          .view(),
      "00");
}

TEST(PrivateDatabase, OneOfAnotherMajorVersionIsRefusedWithTheRemedy) {
  const TempFolder folder;
  MakeDirectories(folder / "postgres/data");
  WriteFile(folder / "postgres/data/PG_VERSION", "12\n");
  EXPECT_THAT(MessageOf([&] { server::PrivatePostgres{folder.Path()}; }),
              AllOf(HasSubstr("PostgreSQL 12"), HasSubstr("pg_upgrade")));
}

TEST_F(Database, AnotherShardCountIsRefusedWithBothNumbers) {
  const auto run = [&](const char* command, const char* shards) {
    return RunProgram({ProgramPath("swarmflow-server"), command, "--db", url, "--shards", shards});
  };
  EXPECT_EQ(run("migrate", "8").status, 0);
  EXPECT_EQ(ValueOf<int>("SELECT count(*) FROM swarmflow.shards WHERE service = 'matching'"), 8);
  EXPECT_THAT(run("migrate", "16").errors, HasSubstr("has 8 shards, and --shards asks for 16"));
  EXPECT_THAT(RunProgram({ProgramPath("swarmflow-server"), "start", "--db", url, "--shards", "16", "--listen",
                          "127.0.0.1:0"})
                  .errors,
              HasSubstr("has 8 shards, and --shards asks for 16"));
}

TEST_F(Database, AFormerOwnerWritesNothingEvenIfItsWriteRacesTheTakeover) {
  history::Migrate(connection, 1);
  server::Membership first({.name = "a"}, 1min);
  server::Membership second({.name = "b"}, 1min);
  // A server counts as alive while its own connection holds its lock.
  history::Connection seconds_connection(url);
  ASSERT_TRUE(first.Join(connection) && second.Join(seconds_connection));
  const ShardLease old = first.Take(connection, server::kHistory, {0}, 1);
  EXPECT_THAT(second.Take(seconds_connection, server::kHistory, {0}, 1).shards, ElementsAre());
  EXPECT_TRUE(history::WriteBatch(connection, old, OneEvent()));
  EXPECT_TRUE(history::WriteBatch(connection, old, {.confirm = true}));

  history::Connection usurper(url);
  pqxx::work takeover(usurper.Raw());
  takeover.exec("DELETE FROM swarmflow.servers WHERE name = 'a'");
  auto racing = std::async(std::launch::async, [&] {
    history::Connection own(url);
    return history::WriteBatch(own, old, OneEvent());
  });
  WaitUntil([&] {
    return racing.wait_for(0s) == std::future_status::ready ||
           ValueOf<int>("SELECT count(*) FROM pg_locks WHERE NOT granted") > 0;
  });
  takeover.commit();
  EXPECT_FALSE(racing.get());
  EXPECT_FALSE(history::WriteBatch(connection, old, {.confirm = true}));
  EXPECT_THROW(first.Renew(connection), history::ShardsLost);
  EXPECT_EQ(ValueOf<int>("SELECT count(*) FROM swarmflow.history"), 1);
  EXPECT_GT(second.Take(seconds_connection, server::kHistory, {0}, 1).epoch, old.epoch);
}

TEST_F(Database, AFrozenServerIsReplacedAndJoinsAgainWhenItWakes) {
  history::Migrate(connection);
  const Started first = StartServer("first");
  first.client.Start(Workflow<void()>{"Any"}, {.id = "id", .task_queue = "queue"});
  first.process->Signal(SIGSTOP);
  const Started second = StartServer("second");
  second.client.Send("id", Signal<int>{"signal"}, 1);
  WaitUntil([&] { return second.client.DescribeCluster().servers.size() == 1; });
  first.process->Signal(SIGCONT);
  EXPECT_EQ(first.client.Describe("id").history_events, 2);
  WaitUntil([&] { return second.client.DescribeCluster().servers.size() == 2; });
  second.process->Stop();
  EXPECT_THAT(EventTypes(first.client, "id"), ElementsAre("WorkflowStarted", "WorkflowSignaled"));
}

}  // namespace
}  // namespace swarmflow::test
