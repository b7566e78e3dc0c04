#include "tests/support/support.h"

#include <sched.h>
#include <sys/mount.h>

#include <atomic>
#include <fstream>

namespace swarmflow::test {

fs::path SourcePath(const fs::path& relative) { return SWARMFLOW_SOURCE_DIR / relative; }
fs::path ProgramPath(std::string_view name) { return fs::path(SWARMFLOW_BIN_DIR) / name; }

fs::path TestedWorker() {
  const char* given = std::getenv("SWARMFLOW_TEST_WORKER");
  return given == nullptr ? ProgramPath("swarmflow-worker") : given;
}

void WaitUntil(const std::function<bool()>& condition, Duration patience, std::source_location where) {
  for (const auto deadline = std::chrono::steady_clock::now() + patience; !condition();
       std::this_thread::sleep_for(5ms)) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    throw std::runtime_error(
        std::format("{}:{}: waited {} in vain", where.file_name(), where.line(), FormatDuration(patience)));
  }
}

TestCluster::TestCluster(const std::string& worker_lease, std::vector<std::string> worker_flags)
    : LocalCluster({.folder = Path(),
                    .programs = ProgramPath(""),
                    .server_flags = {"--worker-lease", worker_lease},
                    .worker_flags = std::move(worker_flags),
                    .worker_environment = {"SWARMFLOW_FAULT_DIR=" + Path().string()},
                    .worker_program = TestedWorker()}) {}

std::string TestCluster::StoppedWorker() {
  for (const auto& [name, worker] : Workers()) {
    if (worker->Running() && ProcessState(worker->Id()) == 'T') return name;
  }
  return "";
}

std::string TestCluster::AwaitStoppedWorker() {
  std::string name;
  WaitUntil([&] { return !(name = StoppedWorker()).empty(); });
  return name;
}

pid_t TestCluster::KillPostgres() {
  std::vector<pid_t> children;
  WaitUntil([&] { return (children = ChildrenOf(Server().Id())).size() == 1 && !Gone(children.front()); });
  const pid_t postmaster = children.front();
  kill(postmaster, SIGSTOP);  // So that it neither reaps nor replaces the others meanwhile.
  for (const pid_t backend : ChildrenOf(postmaster)) kill(backend, SIGKILL);
  kill(postmaster, SIGKILL);
  WaitUntil([&] { return Gone(postmaster); });
  return postmaster;
}

TestCluster& SharedCluster() {
  static TestCluster cluster;
  return cluster;
}

std::optional<SmallDisk> SmallDisk::Mount(const fs::path& folder, const std::string& size) {
  MakeDirectories(folder);
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", folder.c_str(), "tmpfs", 0, ("size=" + size).c_str()) != 0)
    return std::nullopt;
  SmallDisk disk;
  disk.folder_ = std::shared_ptr<fs::path>(new fs::path(folder), [](const fs::path* mounted) {
    umount2(mounted->c_str(), MNT_DETACH);
    delete mounted;
  });
  return disk;
}

void SmallDisk::Fill() const {
  std::ofstream ballast(*folder_ / "ballast");
  for (const std::string block(4096, 'x'); ballast << block << std::flush;) {
  }
}

Seeds SimulationSeeds() {
  if (const char* only = std::getenv("SWARMFLOW_SIMULATION_SEED"))
    return Seeds(std::stoull(only), std::stoull(only) + 1);
  const char* count = std::getenv("SWARMFLOW_SIMULATION_SEEDS");
  return Seeds(1, 1 + (count == nullptr ? kDefaultSeedCount : std::stoull(count)));
}

std::string UniqueName() {
  static std::atomic<int> count = 0;
  return std::format("test-{}", ++count);
}

char ProcessState(pid_t pid) {
  std::string line;
  std::ifstream file(std::format("/proc/{}/stat", pid));
  return std::getline(file, line) ? line.at(line.rfind(')') + 2) : '\0';
}

std::vector<std::string> EventTypes(const Client& client, const std::string& id) {
  std::vector<std::string> types;
  for (const HistoryEvent& event : client.History(id)) types.push_back(event.type);
  return types;
}

}  // namespace swarmflow::test
