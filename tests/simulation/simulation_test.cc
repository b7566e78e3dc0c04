// SWARMFLOW_SIMULATION_SEEDS=N runs seeds 1 to N, and SWARMFLOW_SIMULATION_SEED=S runs only that one.
#include <absl/strings/str_join.h>

#include "tests/simulation/simulation.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "common/log.h"
#include "tests/support/support.h"

namespace swarmflow::simulation {
namespace {

using testing::AnyOf;
using testing::Contains;
using testing::HasSubstr;

std::string how_to_repeat;

void TellSeedAndDie(int signal) {
  std::ignore = write(STDERR_FILENO, how_to_repeat.data(), how_to_repeat.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

class Simulation : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (std::getenv("SWARMFLOW_LOG") == nullptr) Log().set_level(spdlog::level::off);
    // The engine's own checks abort.
    for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, TellSeedAndDie);
  }

  static Outcome Play(std::uint64_t seed, Sabotage sabotage = Sabotage::kNone) {
    how_to_repeat = std::format("repeat it with SWARMFLOW_SIMULATION_SEED={}\n", seed);
    return Simulate(seed, sabotage);
  }

  static std::vector<std::string> ViolationsWith(Sabotage sabotage, std::uint64_t seed_count) {
    std::vector<std::string> violations;
    for (std::uint64_t seed = 1; seed <= seed_count; ++seed)
      violations.append_range(Play(seed, sabotage).violations);
    return violations;
  }
};

TEST_F(Simulation, PromisesHoldUnderEveryFault) {
  const test::Seeds seeds = test::SimulationSeeds();
  std::map<std::string, std::int64_t> totals;
  for (const std::uint64_t seed : seeds) {
    const Outcome outcome = Play(seed);
    EXPECT_TRUE(outcome.violations.empty()) << how_to_repeat << absl::StrJoin(outcome.violations, "\n");
    for (const auto& [name, times] : std::views::zip(kIncidentNames, outcome.incidents))
      totals[std::string(name)] += times;
  }
  if (seeds.size() < test::kDefaultSeedCount) return;
  for (const auto& [name, times] : totals) {
    RecordProperty(name, times);
    EXPECT_GT(times, 0) << "no seed had this: " << name;
  }
}

TEST_F(Simulation, SeedDecidesTheWholeTrace) {
  std::set<std::uint64_t> digests;
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const std::uint64_t digest = Play(seed).digest;
    EXPECT_EQ(Play(seed).digest, digest) << how_to_repeat;
    EXPECT_TRUE(digests.insert(digest).second) << "the digest does not tell seeds apart";
  }
}

TEST_F(Simulation, ChecksFailWithoutDeduplication) {
  EXPECT_THAT(ViolationsWith(Sabotage::kNoDeduplication, 20),
              Contains(AnyOf(HasSubstr("is already running"), HasSubstr("got another answer"),
                             HasSubstr("2 times"))));
}

TEST_F(Simulation, ChecksFailWithoutTheFence) {
  EXPECT_THAT(ViolationsWith(Sabotage::kNoFence, 40), Contains(HasSubstr("has forked")));
}

}  // namespace
}  // namespace swarmflow::simulation
