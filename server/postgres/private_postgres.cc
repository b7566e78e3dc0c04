#include "server/postgres/private_postgres.h"

#include <absl/strings/ascii.h>

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <regex>
#include <thread>

#include "common/log.h"
#include "common/text.h"
#include "history/postgres/database_thread.h"
#include "server/postgres/unprivileged.h"

namespace swarmflow::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Duration kPoll{20};
// How long the processes of a killed PostgreSQL or server may take to notice, and to let go.
constexpr Duration kLeftoverPatience = std::chrono::seconds(15);
constexpr Duration kLockPatience = std::chrono::seconds(2);

Descriptor LockFolder(const fs::path& folder) {
  for (const auto deadline = Clock::now() + kLockPatience; Clock::now() < deadline;
       std::this_thread::sleep_for(kPoll)) {
    if (std::optional<Descriptor> lock = TryLock(folder / "lock")) return std::move(*lock);
  }
  throw std::runtime_error(
      std::format("another server is using {}; stop it, or choose another directory", folder.string()));
}

std::string WhyNotAccepting(const std::string& url) {
  try {
    const history::Connection connection(url);
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

// One major version cannot open another's files.
void ExpectSameMajorVersion(const fs::path& data) {
  const std::string stored(absl::StripAsciiWhitespace(ReadFile(data / "PG_VERSION")));
  const std::string told = RunProgram({PostgresProgram("postgres"), "--version"}).output;
  std::smatch ours;
  if (!std::regex_search(told, ours, std::regex("[0-9]+")) || ours.str() == stored) return;
  throw std::runtime_error(
      std::format("{} is a database of PostgreSQL {}, and the one here is {}; set SWARMFLOW_POSTGRES_BIN to "
                  "the folder with the "
                  "programs of version {}, or convert the database with pg_upgrade",
                  data.string(), Abbreviate(stored, 20), ours.str(), Abbreviate(stored, 20)));
}

}  // namespace

fs::path PostgresProgram(std::string_view name) {
  const char* chosen = std::getenv("SWARMFLOW_POSTGRES_BIN");
  // A package manager rewrites the path within the program, so its length must not be taken when compiling.
  static const char* const volatile built_with = SWARMFLOW_POSTGRES_BIN;
  const fs::path carried = SiblingProgram("../libexec/postgres/bin").lexically_normal();  // By the archive.
  const fs::path program = (chosen != nullptr ? chosen : fs::exists(carried) ? carried : built_with) / name;
  if (fs::exists(program)) return program;
  throw std::runtime_error(
      std::format("there is no {}; set SWARMFLOW_POSTGRES_BIN to the folder with PostgreSQL's programs",
                  program.string()));
}

PrivatePostgres::PrivatePostgres(const fs::path& folder)
    : home_(fs::absolute(folder) / "postgres"),
      data_(home_ / "data"),
      log_(fs::absolute(folder) / "postgres.log") {
  MakeDirectories(home_);
  lock_ = LockFolder(folder);
  // These permissions keep other users from the socket, even those that share PostgreSQL's user id.
  fs::permissions(home_, fs::perms::owner_all);
  if (!fs::exists(data_)) Initialize();
  ExpectSameMajorVersion(data_);
  HandToDatabaseUser(data_);
  socket_folder_ = Descriptor(data_, O_PATH);
  EnsureRunning();
}

PrivatePostgres::~PrivatePostgres() {
  if (postmaster_) postmaster_->Stop(SIGINT);  // A "fast" shutdown, which spares the next start a recovery.
}

// A socket's path may have at most 107 bytes. A path through /proc is short however deep the folder lies.
std::string PrivatePostgres::Url() const {
  return std::format("host=/proc/{}/fd/{} hostaddr='' port=5432 user=swarmflow dbname=postgres", getpid(),
                     socket_folder_.Get());
}

ProcessOptions PrivatePostgres::Command(std::vector<std::string> command) const {
  command.front() = PostgresProgram(command.front());
  return {.command = std::move(command),
          .output = log_,
          .errors = log_,
          .environment = {"LC_ALL=C"},
          .death_signal = SIGQUIT,
          .prepare = BecomeDatabaseUser()};
}

void PrivatePostgres::Initialize() {
  Log().info("creating a database in {}", home_.string());
  // The database is created in a draft folder, and renamed only when complete. An initdb that outlived a
  // killed server may still write to its own draft folder.
  std::error_code ignored;
  for (const fs::directory_entry& leftover : fs::directory_iterator(home_)) {
    if (leftover.path().filename().string().starts_with("initdb-")) fs::remove_all(leftover.path(), ignored);
  }
  const fs::path draft = home_ / std::format("initdb-{}", getpid());
  MakeDirectories(draft);
  HandToDatabaseUser(draft);
  Process initdb(Command({"initdb", "--pgdata", draft, "--username=swarmflow", "--auth=trust",
                          "--encoding=UTF8", "--locale=C", "--no-instructions"}));
  if (initdb.Wait() != 0) {
    throw std::runtime_error(
        std::format("initdb failed: {}; see {}", ErrorIn(MappedFile(log_).Bytes()), log_.string()));
  }
  fs::rename(draft, data_);
  SyncDirectory(home_);
}

// We hold the lock, so a PostgreSQL that runs in our folder was left by a server that was killed.
void PrivatePostgres::ClearStaleOwner() {
  pid_t owner = 0;
  std::ifstream(data_ / "postmaster.pid") >> owner;
  const auto alive = [&] {
    std::error_code ignored;
    const fs::path entry = std::format("/proc/{}", owner);
    return fs::equivalent(entry / "cwd", data_, ignored) &&
           fs::read_symlink(entry / "exe", ignored).filename() == "postgres";
  };
  if (owner > 0 && alive()) {
    kill(owner, SIGQUIT);
    kill(owner, SIGCONT);
    for (const auto deadline = Clock::now() + kLeftoverPatience; alive() && Clock::now() < deadline;) {
      std::this_thread::sleep_for(kPoll);
    }
    if (alive()) return;
  }
  // The recorded pid may now belong to a zombie or an unrelated process, which PostgreSQL would take
  // for a running instance. PostgreSQL still refuses to start while any old backend is attached to
  // the shared memory.
  fs::remove(data_ / "postmaster.pid");
  fs::remove(data_ / ".s.PGSQL.5432.lock");
}

void PrivatePostgres::EnsureRunning() {
  for (auto deadline = Clock::now() + kLeftoverPatience;; std::this_thread::sleep_for(kPoll)) {
    if (!postmaster_ || !postmaster_->Running()) Start();
    std::string refusal = WhyNotAccepting(Url());
    if (refusal.empty()) return;
    // "...is starting up", and the like. Crash recovery has no time limit, so extend the deadline.
    if (refusal.contains("the database system is")) deadline = Clock::now() + kLeftoverPatience;
    if (Clock::now() < deadline) continue;
    if (postmaster_->WaitFor(std::chrono::seconds(1))) refusal = ErrorIn(MappedFile(log_).Bytes());
    throw std::runtime_error(std::format("PostgreSQL does not start: {}; see {}", refusal, log_.string()));
  }
}

void PrivatePostgres::Start() {
  ClearStaleOwner();
  std::vector<std::string> command = {"postgres", "-D", data_, "-k", ".", "-h", "", "-p", "5432"};
  // A killed PostgreSQL would leave the default kind of dynamic shared memory behind in /dev/shm.
  for (const char* setting :
       {"fsync=on", "synchronous_commit=on", "max_wal_size=256MB", "max_connections=20",
        "autovacuum_naptime=10s", "log_checkpoints=off", "dynamic_shared_memory_type=mmap"}) {
    command.insert(command.end(), {"-c", setting});
  }
  postmaster_ = std::make_unique<Process>(Command(std::move(command)));
}

}  // namespace swarmflow::server
