// Training under faults must end in the weights of the same training undisturbed.

#include <absl/strings/str_split.h>

#include <fstream>
#include <random>

#include "activities/storage/run_folder.h"
#include "swarmflow/training/workflow.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

constexpr const char* kRun = "run";

enum class Victim : std::uint8_t { kThatWorker, kAnotherWorker, kServer, kPostgres, kEverything };

struct Fault {
  std::string point;  // Where a worker stops, and waits for the blow.
  Victim victim;
  Duration delay{};                   // If not zero, the worker goes on, and the blow comes this much later.
  std::optional<Victim> in_recovery;  // A second blow, while the first one's recovery loads weights.
};

// Every kind of moment and every kind of victim, paired at random.
std::vector<Fault> PlanFaults(unsigned seed) {
  using enum Victim;
  std::mt19937 random(seed);
  const auto any_victim = [&] { return static_cast<Victim>(random() % 5); };
  std::vector<std::string> moments = {"update", "save", "seal", "backward", "anywhere", "anywhere"};
  std::vector<Victim> victims = {kThatWorker, kAnotherWorker, kServer, kPostgres, kEverything, any_victim()};
  std::ranges::shuffle(moments, random);
  std::ranges::shuffle(victims, random);

  std::vector<Fault> faults = {
      {std::format("update-{}", 12 + (random() % 7)), kThatWorker, 0ms, any_victim()}};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    const bool at_checkpoint = moments[i] == "save" || moments[i] == "seal";
    const std::size_t step = 30 + (20 * i) + (at_checkpoint ? 0 : random() % 12);
    const bool timed = moments[i] == "anywhere";
    faults.push_back({std::format("{}-{}", timed ? "backward" : moments[i], step), victims[i],
                      Duration(timed ? 1 + (random() % 30) : 0)});
  }
  return faults;
}

void Strike(TestCluster& cluster, Victim victim, const std::string& stopped) {
  const auto kill = [](Process& process) {
    process.Signal(SIGKILL);
    EXPECT_EQ(process.Wait(), 128 + SIGKILL);
  };
  auto& workers = cluster.Workers();
  const auto that = workers.find(stopped);
  switch (victim) {
    case Victim::kThatWorker: kill(*that->second); break;
    case Victim::kAnotherWorker:
      kill(*(std::next(that) == workers.end() ? workers.begin() : std::next(that))->second);
      break;
    case Victim::kServer: kill(cluster.Server()); break;
    case Victim::kPostgres: cluster.KillPostgres(); break;
    case Victim::kEverything:
      for (const auto& [name, worker] : workers) worker->Signal(SIGKILL);
      cluster.KillPostgres();
      kill(cluster.Server());
      for (const auto& [name, worker] : workers) kill(*worker);
  }
}

void Inflict(TestCluster& cluster, const Fault& fault) {
  const std::string stopped = cluster.AwaitStoppedWorker();
  ASSERT_FALSE(cluster.Armed(fault.point)) << "a worker stopped elsewhere than at " << fault.point;
  Process& worker = *cluster.Workers().at(stopped);
  if (fault.in_recovery) cluster.Arm("load");
  if (fault.delay > 0ms) {
    worker.Signal(SIGCONT);
    std::this_thread::sleep_for(fault.delay);
  }
  Strike(cluster, fault.victim, stopped);
  if (fault.delay == 0ms) worker.Signal(SIGCONT);
  cluster.Revive();
  if (fault.in_recovery) Inflict(cluster, {"load", *fault.in_recovery});
}

std::vector<std::int64_t> LoggedSteps(const fs::path& checkpoint_dir) {
  std::vector<std::int64_t> steps;
  // A worker that is killed as it writes a part leaves a temporary file, which is no part of the log.
  const training::RunFolder folder(checkpoint_dir);
  for (const std::int64_t part : folder.LogParts()) {
    for (const std::string_view line : absl::StrSplit(folder.ReadLog(part), '\n', absl::SkipEmpty())) {
      if (const auto entry = nlohmann::json::parse(line); entry.contains("loss"))
        steps.push_back(entry["step"]);
    }
  }
  return steps;
}

class Faults : public ::testing::TestWithParam<unsigned> {};

TEST_P(Faults, SeededKillsChangeNoWeight) {
  const TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 160);
  config.seed = GetParam();
  const auto format = static_cast<training::WireFormat>(GetParam() * 4 % 5);
  config.wire = {format, format, format, 64};
  if (GetParam() % 3 == 0) config.model.backward = training::BackwardMode::kStored;

  TestCluster cluster("2");
  StartWorkers(cluster, 3);
  const std::vector<Fault> faults = PlanFaults(GetParam());
  for (const Fault& fault : faults) cluster.Arm(fault.point);
  StartTraining(cluster, kRun, config);
  for (const Fault& fault : faults) ASSERT_NO_FATAL_FAILURE(Inflict(cluster, fault));

  const training::Progress end = AwaitStatus(cluster, kRun, "completed");
  EXPECT_GT(end.steps_recomputed, 0);
  // A fault may come just before the newest checkpoint is whole.
  EXPECT_LE(end.steps_recomputed, std::ssize(faults) * 2 * config.checkpoint.every_steps);
  for (const nlohmann::ordered_json& event : training::EventsOf(cluster.MakeClient(), kRun))
    EXPECT_LE(event.value("steps_recomputed", 0), 2 * config.checkpoint.every_steps) << event;
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(config));
  EXPECT_EQ(LoggedSteps(config.checkpoint.dir),
            std::views::iota(std::int64_t{1}, 161) | std::ranges::to<std::vector>());
  EXPECT_EQ(training::RunFolder(config.checkpoint.dir).Checkpoints().size(), config.checkpoint.keep);
  // The run has continued as new, and only its last history is left.
  const Client client = cluster.MakeClient();
  EXPECT_EQ(client.Count(), 1);
  EXPECT_NE(client.History(kRun).front().attributes["chain_id"], client.Describe(kRun).run_id);
}

unsigned SeedCount() {
  const char* count = std::getenv("SWARMFLOW_SOAK_SEEDS");
  return count == nullptr ? 2 : static_cast<unsigned>(std::stoul(count));
}

INSTANTIATE_TEST_SUITE_P(Seed, Faults, ::testing::Range(1U, SeedCount() + 1),
                         ::testing::PrintToStringParamName());

class Recovery : public ::testing::Test {
 protected:
  // Starts the run on two workers, and returns the one that stops at the fault point.
  Process& RunUntil(TestCluster& cluster, const std::string& point) const {
    StartWorkers(cluster, 2);
    cluster.Arm(point);
    StartTraining(cluster, kRun, config);
    return *cluster.Workers().at(cluster.AwaitStoppedWorker());
  }

  // Pauses past step 35, and gives the step. Both workers are then replaced, so every layer must come from
  // the store, whichever of them reached the fault point first.
  std::int64_t PauseAndLoseTheWeights(TestCluster& cluster) const {
    Process& worker = RunUntil(cluster, "update-35");
    cluster.MakeClient().Send(kRun, training::kControl, training::Control::kPause);
    worker.Signal(SIGCONT);
    const std::int64_t step = AwaitStatus(cluster, kRun, "paused").step;
    for (const auto& [name, holder] : cluster.Workers()) holder->Stop(SIGKILL);
    cluster.Revive();
    return step;
  }

  static void Resume(TestCluster& cluster) {
    cluster.MakeClient().Send(kRun, training::kControl, training::Control::kResume);
  }

  training::Progress ExpectSameWeights(TestCluster& cluster) const {
    const training::Progress end = AwaitStatus(cluster, kRun, "completed");
    EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(config));
    return end;
  }

  TempFolder folder;
  training::Config config = TinyConfig(folder.Path(), 100);
};

TEST_F(Recovery, AWorkerFrozenInACheckpointIsReplacedAndDoesNoHarmOnWaking) {
  TestCluster cluster("2");
  const Process& frozen = RunUntil(cluster, "save-20");
  cluster.Arm("update-45");
  WaitUntil([&] { return !cluster.Armed("update-45"); });
  EXPECT_EQ(ProgressOf(cluster, kRun).stages.size(), 1);
  frozen.Signal(SIGCONT);
  WaitUntil([&] { return ProcessState(frozen.Id()) != 'T'; });
  cluster.Workers().at(cluster.AwaitStoppedWorker())->Signal(SIGCONT);
  EXPECT_THAT(ExpectSameWeights(cluster).steps_recomputed, AllOf(testing::Ge(10), testing::Le(20)));
}

TEST_F(Recovery, AStallLeadsToANewPlacementThatKeepsTheWeights) {
  // The workflow runs here, so that it goes on while a stage's process is stopped.
  TestCluster cluster("3600", {"--roles", "stages"});
  const WorkerThread workflows(cluster.MakeClient(), {.task_queue = "training"}, training::RegisterWorkflow);
  config.placement.stall_seconds = 2;
  const Process& slow = RunUntil(cluster, "update-15");
  WaitUntil(
      [&] { return ProgressOf(cluster, kRun).last_recovery.value_or("").contains("nothing ended for 2s"); });
  slow.Signal(SIGCONT);
  EXPECT_EQ(ExpectSameWeights(cluster).steps_recomputed, 0);
}

TEST_F(Recovery, DamagedCheckpointsAreNamedAndPassedOver) {
  TestCluster cluster;
  const std::int64_t step = PauseAndLoseTheWeights(cluster);
  const auto checkpoints = training::RunFolder(config.checkpoint.dir).Checkpoints();
  ASSERT_EQ(checkpoints.size(), 3);
  std::fstream(checkpoints[0].second / "layers.2.safetensors").seekp(-5, std::ios::end) << "oops";
  fs::remove(checkpoints[1].second / "head.safetensors");

  const ProgramOutput exported =
      Swarmctl({"train", "export", "--dir", config.checkpoint.dir, "--to", folder / "weights"});
  EXPECT_THAT(exported.errors, AllOf(HasSubstr("layers.2.safetensors does not match its checksum"),
                                     HasSubstr("head.safetensors")));
  EXPECT_THAT(exported.output, HasSubstr("step 20"));
  Resume(cluster);
  EXPECT_EQ(ExpectSameWeights(cluster).steps_recomputed, step - 20);
  EXPECT_THAT(EventTexts(cluster.MakeClient(), kRun, "failure"),
              HasSubstr("checkpoint step-00000030-p1 is damaged"));
}

TEST_F(Recovery, CheckpointsThatCannotBeSeenAreNeitherGivenUpNorDeleted) {
  TestCluster cluster;
  const std::int64_t step = PauseAndLoseTheWeights(cluster);
  const auto checkpoints = training::RunFolder(config.checkpoint.dir).Checkpoints();
  for (const auto& [its_step, path] : checkpoints) fs::rename(path, folder / path.filename());
  Resume(cluster);
  WaitUntil([&] { return ProgressOf(cluster, kRun).message.value_or("").contains("no worker can read"); });
  EXPECT_EQ(ProgressOf(cluster, kRun).step, step);
  for (const auto& [its_step, path] : checkpoints) fs::rename(folder / path.filename(), path);
  EXPECT_EQ(ExpectSameWeights(cluster).steps_recomputed, 0);
}

TEST_F(Recovery, AStoreThatIsOutOfSightIsNotTakenForDamage) {
  TestCluster cluster;
  const std::int64_t step = PauseAndLoseTheWeights(cluster);
  fs::rename(folder / "checkpoints", folder / "away");
  Resume(cluster);
  WaitUntil([&] { return ProgressOf(cluster, kRun).pauses == 2; });
  EXPECT_EQ(ProgressOf(cluster, kRun).checkpoint_step, step);
  fs::rename(folder / "away", folder / "checkpoints");
  Resume(cluster);
  EXPECT_EQ(ExpectSameWeights(cluster).steps_recomputed, 0);
}

TEST_F(Recovery, APauseSavesACheckpointSoThatItsWorkersCanGo) {
  TestCluster cluster("3600");
  const Process& held = RunUntil(cluster, "update-15");
  SwarmctlJson({"--address", cluster.ServerAddress(), "train", "pause", kRun});
  held.Signal(SIGCONT);
  const training::Progress paused = AwaitStatus(cluster, kRun, "paused");
  EXPECT_EQ(paused.checkpoint_step, paused.step);
  EXPECT_EQ(cluster.MakeClient().Ask(kRun, training::kProgress).step, paused.step);
  cluster.Workers().clear();
  SwarmctlJson({"--address", cluster.ServerAddress(), "train", "resume", kRun});
  StartWorkers(cluster, 1);
  EXPECT_EQ(ExpectSameWeights(cluster).steps_recomputed, 0);
}

TEST_F(Recovery, CancelingSavesACheckpointFirst) {
  TestCluster cluster("3600");
  const Process& held = RunUntil(cluster, "update-15");
  SwarmctlJson({"--address", cluster.ServerAddress(), "train", "cancel", kRun});
  held.Signal(SIGCONT);
  const training::Progress end = AwaitStatus(cluster, kRun, "canceled");
  EXPECT_NE(end.step % config.checkpoint.every_steps, 0);
  EXPECT_EQ(end.checkpoint_step, end.step);
  const std::string saved = ExportedBytes(config.checkpoint.dir);
  config.steps = end.step;
  EXPECT_TRUE(saved == UndisturbedWeights(config));
}

}  // namespace
}  // namespace swarmflow::test
