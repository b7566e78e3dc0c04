#include <print>
#include <random>

#include "tests/cluster/load.h"

namespace swarmflow::test {
namespace {

// Each fault waits for proof that it has happened, and then mends it.
class Faults {
 public:
  using Fault = std::pair<std::string, std::function<void()>>;

  Faults(Deployment& cluster, std::mt19937& random) : cluster_(cluster), random_(random) {}

  std::vector<Fault> EachKind() {
    std::vector<Fault> faults = {{"crash PostgreSQL", [this] { cluster_.database.CrashAndRestart(); }},
                                 {"fail over", [this] { cluster_.database.FailOver(); }}};
    for (const std::string kind : {"h", "m", "w", "t"}) {
      faults.emplace_back("kill " + kind, [this, kind] { Stop(Pick(kind), SIGKILL, 128 + SIGKILL); });
      faults.emplace_back("freeze " + kind, [this, kind] { Freeze(Pick(kind)); });
      if (HasNetworkNamespaces())
        faults.emplace_back("isolate " + kind, [this, kind] { Isolate(Pick(kind)); });
    }
    for (const std::string kind : {"h", "m"})
      faults.emplace_back("stop " + kind, [this, kind] { Stop(Pick(kind), SIGTERM, 0); });
    if (HasNetworkNamespaces()) faults.emplace_back("part h from m", [this] { Part(Pick("h"), Pick("m")); });
    return faults;
  }

 private:
  std::string Pick(const std::string& kind) { return kind + std::to_string(1 + random_() % 2); }

  void AwaitGivenUp(const std::string& name) {
    if (name.starts_with('h') || name.starts_with('m')) {
      WaitUntil([&] { return !cluster_.IsMember(cluster_.At(name)); });
      return;
    }
    const Client client = cluster_.MakeClient();
    WaitUntil([&] { return !std::ranges::contains(client.Workers(), name, &WorkerInfo::name); });
  }

  void Stop(const std::string& name, int signal, int status) {
    Node& node = cluster_.At(name);
    node.Stop(signal, status);
    if (random_() % 2 == 0) AwaitGivenUp(name);
    node.Start();
  }

  void Freeze(const std::string& name) {
    const Process& process = *cluster_.At(name).process;
    process.Signal(SIGSTOP);
    WaitUntil([&] { return ProcessState(process.Id()) == 'T'; });
    AwaitGivenUp(name);
    process.Signal(SIGCONT);
  }

  void Isolate(const std::string& name) {
    cluster_.At(name).host.Isolate();
    AwaitGivenUp(name);
    cluster_.At(name).host.Heal();
  }

  // Both keep their leases, and neither hears the other.
  void Part(const std::string& history, const std::string& matching) {
    Node& node = cluster_.At(history);
    const std::size_t before = node.Log().size();
    node.host.CutFrom(cluster_.At(matching).host.Address());
    WaitUntil([&] {
      return node.Log().substr(before).contains(cluster_.At(matching).Address() + " cannot be reached");
    });
    node.host.Heal();
  }

  Deployment& cluster_;
  std::mt19937& random_;
};

void PassThroughFaults(int accounts, int rounds) {
  const auto seed = static_cast<unsigned>(::testing::UnitTest::GetInstance()->random_seed());
  std::println("--gtest_random_seed={}{}", seed,
               HasNetworkNamespaces() ? "" : "; no partitions, which need root and iproute2");
  std::mt19937 random(seed);
  Deployment cluster({.standby = true, .server_flags = {"--shard-lease", "2", "--worker-lease", "3"}});
  cluster.AddFourServers();
  for (const char* name : {"w1", "w2"}) cluster.AddLedgerWorker(name);
  for (const char* name : {"t1", "t2"}) cluster.AddTrainer(name);
  AccountLoad load(cluster);
  TrainingLoad training(cluster, 150);

  Faults faults(cluster, random);
  std::vector<Faults::Fault> plan;
  for (int round = 0; round < rounds; ++round) plan.append_range(faults.EachKind());
  std::ranges::shuffle(plan, random);
  const Client client = cluster.MakeClient();
  const int each = accounts / static_cast<int>(plan.size()) + 1;
  for (int allowed = 0; const auto& [name, fault] : plan) {
    SCOPED_TRACE(name);
    // Paced, so that accounts are opened before, during and after the fault.
    load.Allow(allowed += each, Duration(8 * 2000 / each));
    const training::Progress before = training.Current();
    WaitUntil([&] { return training.Current().step != before.step; });
    fault();
    cluster.AwaitSettled();
    load.AwaitOpened();
    WaitUntil([&] { return client.Workers().size() == 8; });
  }
  load.Check();
  std::int64_t recoveries = 0;
  const std::vector<training::Progress> runs = training.Check();
  for (const training::Progress& run : runs) {
    recoveries += run.recoveries;
    EXPECT_LE(run.steps_recomputed, run.recoveries * 20) << run.id;  // Two intervals between checkpoints.
  }
  EXPECT_GT(recoveries, 0);
  std::println(
      "{} faults; {} accounts, each with a child; {} acknowledged calls; {} training runs with {} recoveries",
      plan.size(), each * plan.size(), load.Calls(), runs.size(), recoveries);
}

TEST(ClusterFaults, NothingAcknowledgedIsLostOrDoubledAndTheWeightsAreTheSame) { PassThroughFaults(500, 1); }
TEST(Drill, DISABLED_faults) { PassThroughFaults(10'000, HasNetworkNamespaces() ? 6 : 9); }

}  // namespace
}  // namespace swarmflow::test
