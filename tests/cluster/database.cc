#include "tests/cluster/database.h"

#include <pqxx/pqxx>

#include <fstream>

#include "server/postgres/unprivileged.h"

namespace swarmflow::test {
namespace {

constexpr int kFirstDatabasePort = 15432;

}  // namespace

OperatorsDatabase::OperatorsDatabase(fs::path folder, bool with_standby) : folder_(std::move(folder)) {
  MakeDirectories(folder_);
  WriteFile(folder_ / "password", kPassword);
  server::HandToDatabaseUser(folder_);
  if (Run({"initdb", "-D", DataOf(0), "--username=swarmflow", "--auth=password", "--pwfile",
           folder_ / "password", "--encoding=UTF8", "--locale=C", "--no-sync"})
          ->Wait() != 0) {
    throw std::runtime_error(ReadFile(folder_ / "log"));
  }
  std::ofstream(DataOf(0) / "pg_hba.conf")
      << "host all all all password\nhost replication all all password\n";
  std::ofstream(DataOf(0) / "postgresql.conf", std::ios::app)
      << "max_wal_size = 128MB\ndynamic_shared_memory_type = mmap\nwal_retrieve_retry_interval = 100ms\n"
      << (with_standby ? "synchronous_standby_names = '*'\nwal_keep_size = 256MB\n" : "");
  Start(0);
  if (with_standby) AddStandby();
}

std::string OperatorsDatabase::UrlOf(int node) const {
  return std::format("postgresql://swarmflow:{}@{}:{}/postgres", kPassword, HubAddress(),
                     kFirstDatabasePort + node);
}

std::string OperatorsDatabase::Url() const {
  return std::format("postgresql://swarmflow:{0}@{1}:{2},{1}:{3}/postgres", kPassword, HubAddress(),
                     kFirstDatabasePort, kFirstDatabasePort + 1);
}

std::string OperatorsDatabase::Sql(const std::string& statement) const {
  pqxx::connection connection(UrlOf(primary_));
  const pqxx::result rows = pqxx::nontransaction(connection).exec(statement);
  return rows.empty() ? "" : rows[0][0].c_str();
}

std::unique_ptr<Process> OperatorsDatabase::Run(std::vector<std::string> command) const {
  command.front() = ToolPath(command.front());
  return std::make_unique<Process>(ProcessOptions{.command = std::move(command),
                                                  .output = folder_ / "log",
                                                  .errors = folder_ / "log",
                                                  .environment = {"LC_ALL=C"},
                                                  .death_signal = SIGQUIT,
                                                  .prepare = server::BecomeDatabaseUser()});
}

void OperatorsDatabase::Start(int node) {
  WaitUntil([&] {
    // It refuses to start while a killed backend is still attached to the shared memory.
    if (!postmasters_[node] || !postmasters_[node]->Running()) {
      fs::remove(DataOf(node) / "postmaster.pid");
      postmasters_[node] = Run({"postgres", "-D", DataOf(node), "-h", HubAddress(), "-k", "", "-p",
                                std::to_string(kFirstDatabasePort + node)});
    }
    try {
      return pqxx::connection(UrlOf(node)).is_open();
    } catch (const pqxx::broken_connection&) {
      return false;
    }
  });
}

void OperatorsDatabase::Kill(int node) {
  Process& postmaster = *postmasters_[node];
  postmaster.Signal(SIGSTOP);  // So that it neither reaps nor replaces the others meanwhile.
  for (const pid_t backend : ChildrenOf(postmaster.Id())) kill(backend, SIGKILL);
  postmaster.Signal(SIGKILL);
  EXPECT_EQ(postmaster.Wait(), 128 + SIGKILL);
}

void OperatorsDatabase::AddStandby() {
  const int node = 1 - primary_;
  fs::remove_all(DataOf(node));
  if (Run({"pg_basebackup", "-d", UrlOf(primary_), "-D", DataOf(node), "-R", "--checkpoint=fast",
           "--no-sync"})
          ->Wait() != 0)
    throw std::runtime_error(ReadFile(folder_ / "log"));
  Start(node);
  WaitUntil([&] { return Sql("SELECT sync_state FROM pg_stat_replication") == "sync"; });
}

void OperatorsDatabase::CrashAndRestart(const std::function<void()>& meanwhile) {
  Kill(primary_);
  meanwhile();
  Start(primary_);
}

void OperatorsDatabase::FailOver() {
  Kill(std::exchange(primary_, 1 - primary_));
  EXPECT_EQ(Sql("SELECT pg_promote()"), "t");
  AddStandby();
}

}  // namespace swarmflow::test
