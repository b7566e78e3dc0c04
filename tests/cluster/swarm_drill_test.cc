// Training at sizes that are too slow for every test run.

#include <absl/strings/str_join.h>

#include <fstream>
#include <print>

#include "common/text.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

std::uint64_t AnonymousMemory(pid_t pid) {
  std::ifstream status(std::format("/proc/{}/status", pid));
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word && word != "RssAnon:";) {
  }
  status >> kibibytes;
  return kibibytes << 10;
}

// Its tables and indexes, without the write-ahead log, which max_wal_size bounds.
std::uint64_t DatabaseBytes(const TestCluster& cluster) {
  std::uint64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cluster.ServerFolder())) {
    std::error_code gone;
    const std::uint64_t size = entry.file_size(gone);
    if (!gone && entry.path().string().contains("/base/")) bytes += size;
  }
  return bytes;
}

TEST(Drill, DISABLED_wide) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 20);
  config.model.layers = 33;
  config.batch = {.microbatches = 32, .microbatch_size = 2};
  TestCluster cluster("30", {"--cores", "1"});
  StartWorkers(cluster, 33);
  StartTraining(cluster, "run", config);
  const training::Progress end = AwaitStatus(cluster, "run", "completed");
  EXPECT_EQ(WorkersIn(end).size(), 33);
  EXPECT_EQ(end.recoveries, 0);
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(config));
  std::println("{} workers; {:.2f} s for a step of 2,178 activities", WorkersIn(end).size(),
               static_cast<double>(config.TokensPerStep()) / end.tokens_per_second.value());
}

TEST(Drill, DISABLED_long) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 1'000'000);
  config.model = {.layers = 4, .width = 64};
  config.batch = {.microbatches = 8, .microbatch_size = 2};
  config.eval.every_steps = 500;
  config.checkpoint.every_steps = 50;
  TestCluster cluster("10", {"--cores", "1"});
  StartWorkers(cluster, 2);
  StartTraining(cluster, "run", config);

  // The most of each, in each thousand steps.
  std::map<std::string, std::array<std::uint64_t, 5>> peaks;
  for (std::int64_t step = 0; step < 5000; step = ProgressOf(cluster, "run").step) {
    const auto note = [&](const std::string& name, std::uint64_t bytes) {
      peaks[name].at(step / 1000) = std::max(peaks[name].at(step / 1000), bytes);
    };
    note("database", DatabaseBytes(cluster));
    note("server", AnonymousMemory(cluster.Server().Id()));
    std::uint64_t postgres = 0;
    for (const pid_t postmaster : ChildrenOf(cluster.Server().Id())) {
      for (const pid_t backend : ChildrenOf(postmaster)) postgres += AnonymousMemory(backend);
    }
    note("PostgreSQL", postgres);
    for (const auto& [name, worker] : cluster.Workers()) note(name, AnonymousMemory(worker->Id()));
    WaitUntil([&] {
      std::this_thread::sleep_for(500ms);
      return ProgressOf(cluster, "run").step > step;
    });
  }
  for (const auto& [name, peak] : peaks) {
    std::println(
        "{:<11}{}", name,
        absl::StrJoin(peak | std::views::transform(FormatBytes) | std::ranges::to<std::vector>(), "  "));
    EXPECT_LE(peak[4], std::max(peak[1], peak[2]) * 11 / 10) << name;
  }
}

}  // namespace
}  // namespace swarmflow::test
