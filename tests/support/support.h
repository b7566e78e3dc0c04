#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <ranges>
#include <source_location>
#include <string>
#include <thread>
#include <vector>

#include "cli/local/local_cluster.h"
#include "swarmflow/worker.h"

namespace swarmflow::test {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

fs::path SourcePath(const fs::path& relative);
fs::path ProgramPath(std::string_view name);
// The program that test clusters run as their workers: SWARMFLOW_TEST_WORKER, or else swarmflow-worker.
fs::path TestedWorker();

// Throws, which fails the test, if `condition` has not held within a minute.
void WaitUntil(const std::function<bool()>& condition, Duration patience = std::chrono::minutes(1),
               std::source_location where = std::source_location::current());

// What `action` throws, which must be an E.
template <class E = std::exception>
std::string MessageOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

class TempFolder : public ScratchFolder {
 public:
  TempFolder() : ScratchFolder(fs::temp_directory_path()) {}
  fs::path operator/(const fs::path& name) const { return Path() / name; }
};

// A small file system, which only this thread and the processes that it starts can see.
class SmallDisk {
 public:
  // Nothing without root.
  static std::optional<SmallDisk> Mount(const fs::path& folder, const std::string& size);

  void Fill() const;
  void MakeRoom() const { fs::remove(*folder_ / "ballast"); }

 private:
  std::shared_ptr<const fs::path> folder_;  // Its deleter unmounts it.
};

// A real server on a real PostgreSQL, in a folder of its own. Its workers stop at the fault points
// that the test arms.
class TestCluster : private TempFolder, public cli::LocalCluster {
 public:
  explicit TestCluster(const std::string& worker_lease = "10", std::vector<std::string> worker_flags = {});

  using TempFolder::Path;

  void Arm(const std::string& fault_point) const { WriteFile(Path() / fault_point, ""); }
  [[nodiscard]] bool Armed(const std::string& fault_point) const { return fs::exists(Path() / fault_point); }
  // The name of a worker that is stopped, or nothing.
  std::string StoppedWorker();
  std::string AwaitStoppedWorker();

  // Kills every PostgreSQL process, and returns the postmaster's id. The server starts another.
  pid_t KillPostgres();
};

// One for the whole test program, for tests that do it no harm.
TestCluster& SharedCluster();

// A name that no other test in this program has, for ids and task queues.
std::string UniqueName();

inline constexpr std::uint64_t kDefaultSeedCount = 300;
using Seeds = std::ranges::iota_view<std::uint64_t, std::uint64_t>;
// The one in SWARMFLOW_SIMULATION_SEED, or else from 1 to SWARMFLOW_SIMULATION_SEEDS.
Seeds SimulationSeeds();

// The state letter of /proc/PID/stat, or 0 if there is no such process.
char ProcessState(pid_t pid);
inline bool Gone(pid_t pid) { return ProcessState(pid) == 0 || ProcessState(pid) == 'Z'; }

// An SDK worker on a thread of this process.
class WorkerThread {
 public:
  WorkerThread(const Client& client, const WorkerOptions& options,
               const std::function<void(Registry&)>& register_all)
      : worker_(client, options) {
    register_all(worker_);
    thread_ = std::jthread([this](const std::stop_token& stop) { worker_.Run(stop); });
  }

 private:
  Worker worker_;
  std::jthread thread_;
};

std::vector<std::string> EventTypes(const Client& client, const std::string& id);

}  // namespace swarmflow::test
