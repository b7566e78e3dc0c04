// The examples, run as their readers would run them.
#include "swarmflow/training.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

class Examples : public ::testing::Test {
 protected:
  // Runs a program in the test's folder, and returns its output.
  std::string Run(std::vector<std::string> command) const {
    command.insert(command.begin(), {"/usr/bin/env", "-C", folder.Path()});
    const ProgramOutput result =
        RunProgram(std::move(command), {"SWARMFLOW_ADDRESS=" + SharedCluster().ServerAddress()});
    EXPECT_EQ(result.status, 0) << result.output << result.errors;
    return result.output;
  }

  // Builds the project in the folder `project` against an installation, into the folder `build`.
  void BuildProject() const {
    Run({SWARMFLOW_CMAKE, "--install", ProgramPath(".."), "--prefix", folder / "installed"});
    Run({SWARMFLOW_CMAKE, "-S", "project", "-B", "build",
         std::format("-DCMAKE_PREFIX_PATH={};{}", (folder / "installed").string(),
                     fs::path(SWARMFLOW_CXX).parent_path().parent_path().string()),
         std::string("-DCMAKE_CXX_COMPILER=") + SWARMFLOW_CXX, "-GNinja"});
    Run({SWARMFLOW_CMAKE, "--build", "build"});
  }

  const std::string example = ProgramPath("swarmflow-example");
  TempFolder folder;
};

TEST_F(Examples, TheSagaUndoesItsStepsInReverse) {
  EXPECT_EQ(Run({example, "saga"}),
            "booked the flight\nbooked the hotel\ngave up the car\ngave up the hotel\ngave up the flight\n"
            "the trip is off: activity Book failed: there is no car left\n");
}

TEST_F(Examples, TheApprovalIsGiven) {
  EXPECT_EQ(Run({example, "approval"}), "day 1: please decide on 120 euros\napproved by a manager\n");
}

TEST_F(Examples, TheActorKeepsItsStateThroughEvictionAndTakesEachCallOnce) {
  EXPECT_EQ(Run({example, "actor"}),
            "payment-1: the balance is 50\npayment-2: the balance is 70\nthe account was idle, and has been "
            "evicted\n"
            "payment-2: the balance is 70\npayment-3: the balance is 75\n");
  EXPECT_GE(
      SharedCluster().MakeClient().Count({.statuses = {RunStatus::kCompleted}, .workflow_id = "account-7"}),
      2);
}

TEST_F(Examples, OnlyAClientWithTheKeyReadsAnEncryptedResult) {
  EXPECT_EQ(Run({"SWARMFLOW_EXAMPLE_KEY=" + std::string(64, 'a'), example, "encryption"}),
            "with the key: charged ****9995\nwithout it: 46 bytes of ciphertext\n");
}

TEST_F(Examples, TheSweepStopsThePoorRunsEarlyAndExportsTheBest) {
  StartWorkers(SharedCluster(), 2);
  const training::Config config = TinyConfig(folder.Path(), 150);
  EXPECT_THAT(Run({example, "sweep", SaveConfig(folder.Path(), config)}),
              HasSubstr("the best rate is 0.01,"));
  const Client client = SharedCluster().MakeClient();
  for (const std::string rate : {"1e-05", "1e-04", "0.001"}) {
    const training::Progress stopped = training::GetProgress(client, "sweep-lr-" + rate);
    EXPECT_EQ(stopped.status, "canceled");
    EXPECT_EQ(stopped.checkpoint_step, stopped.step);
  }
  EXPECT_TRUE(ReadFile(config.checkpoint.dir + "/best.safetensors") ==
              ExportedBytes(config.checkpoint.dir + "/lr-0.01"));
}

TEST_F(Examples, AProjectElsewhereBuildsTheGuidesFirstWorkflowAgainstTheInstalledSdk) {
  const fs::path hello = SourcePath("worker_sdk/examples/hello");
  const std::string guide = ReadFile(SourcePath("docs/sdk.md"));
  for (const char* file : {"hello.cc", "CMakeLists.txt"})
    EXPECT_TRUE(guide.contains(ReadFile(hello / file))) << "the guide must show " << file;

  fs::copy(hello, folder / "project");
  WriteFile(folder / "project/others.cc", R"cc(
#include "swarmflow/cleanup.h"
#include "swarmflow/semaphore.h"
#include "swarmflow/testing.h"
#include "swarmflow/training.h"
    int main() {
      swarmflow::TestEnvironment environment;
      swarmflow::training::RegisterWorkflow(environment);
      environment.GetClient().Start(swarmflow::training::kTrain, {}, {.id = "empty", .task_queue = "any"});
      return swarmflow::training::GetProgress(environment.GetClient(), "empty").status == "failed" ? 0 : 1;
    })cc");
  WriteFile(folder / "project/CMakeLists.txt",
            ReadFile(hello / "CMakeLists.txt") +
                "add_executable(others others.cc)\ntarget_link_libraries(others PRIVATE swarmflow::testing "
                "swarmflow::training)\n");

  BuildProject();
  EXPECT_EQ(Run({folder / "build/hello"}), "Hello, world!\n");
  Run({folder / "build/others"});
  EXPECT_THAT(Run({"ldd", folder / "build/others"}),
              AllOf(HasSubstr("libprotobuf"), Not(HasSubstr("torch"))));
  EXPECT_THAT(Run({folder / "installed/bin/swarmctl", "workflow", "result", "hello-1"}), HasSubstr("Hello"));
}

TEST_F(Examples, ALoopBuiltElsewhereSeesEachStepOnceAndEndsInTheSameWeightsUnderKills) {
  const fs::path source = SourcePath("workflows/examples/plateau");
  fs::copy(source, folder / "project");
  BuildProject();
  EXPECT_THAT(Run({"ldd", folder / "build/plateau"}), Not(HasSubstr("torch")));

  TestCluster cluster("2", {"--roles", "stages"});
  StartWorkers(cluster, 2);
  const ProcessOptions loop_worker{.command = {folder / "build/plateau"},
                                   .errors = cluster.LogOf("loop"),
                                   .environment = {"SWARMFLOW_ADDRESS=" + cluster.ServerAddress()}};
  auto loop = std::make_unique<Process>(loop_worker);
  training::Config config = TinyConfig(folder.Path(), 5000);
  config.eval.every_steps = 60;
  const auto swarmctl = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.end(), {"--address", cluster.ServerAddress()});
    return SwarmctlJson(std::move(arguments));
  };
  const auto start = [&](const std::string& id) {
    config.checkpoint.dir = folder / id;
    swarmctl({"train", "start", SaveConfig(folder.Path(), config), "--id", id, "--loop", "Plateau",
              "--loop-queue", "plateau", "--loop-state", R"({"spike": 1.3, "gain": 0.1, "halvings": 2})"});
  };
  const auto state_of = [&](const std::string& id) {
    return Decode<nlohmann::json>(cluster.MakeClient().Describe(id).memo.at("plateau"));
  };

  config.checkpoint.dir = folder / "calm";
  swarmctl({"train", "start", SaveConfig(folder.Path(), config), "--id", "calm", "--loop", "Plateau",
            "--loop-queue", "plateau", "--loop-state", R"({"gian": 0.1})"});
  EXPECT_THAT(AwaitStatus(cluster, "calm", "failed").message.value(), HasSubstr("gian"));
  start("calm");
  const training::Progress calm = AwaitStatus(cluster, "calm", "completed");
  EXPECT_LT(calm.step, config.steps);
  EXPECT_EQ(calm.checkpoint_step, calm.step);
  EXPECT_EQ(calm.learning_rate.value_or(0) * 4, config.optimizer.lr);
  EXPECT_GT(state_of("calm")["steps_skipped"], 0);

  for (const char* point : {"update-37", "backward-95", "backward-130", "save-190"}) cluster.Arm(point);
  start("killed");
  cluster.Workers().at(cluster.AwaitStoppedWorker())->Stop(SIGKILL);
  cluster.Revive();
  Process* waiting = cluster.Workers().at(cluster.AwaitStoppedWorker()).get();
  loop->Stop(SIGKILL);
  loop = std::make_unique<Process>(loop_worker);
  waiting->Signal(SIGCONT);
  WaitUntil([&] { return !cluster.Armed("backward-130"); });
  waiting = cluster.Workers().at(cluster.AwaitStoppedWorker()).get();
  cluster.Server().Stop(SIGKILL);
  waiting->Signal(SIGCONT);
  cluster.Revive();
  WaitUntil([&] { return !cluster.Armed("save-190"); });
  cluster.Workers().at(cluster.AwaitStoppedWorker())->Stop(SIGKILL);
  cluster.Revive();

  const training::Progress killed = AwaitStatus(cluster, "killed", "completed");
  EXPECT_EQ(killed.weights_sha256.value(), calm.weights_sha256.value());
  EXPECT_THAT(killed.steps_recomputed,
              AllOf(testing::Ge(7 + 10), testing::Le(4 * 2 * config.checkpoint.every_steps)));
  EXPECT_EQ(state_of("killed"), state_of("calm"));
  EXPECT_EQ(state_of("killed")["steps_seen"], killed.step);
  const RunDescription last = cluster.MakeClient().Describe("killed");
  EXPECT_NE(last.run_id, last.first_run_id) << "it has not continued as new";

  EXPECT_EQ(swarmctl({"train", "list"}).size(), 2);
  EXPECT_EQ(swarmctl({"train", "export", "killed", "--to", folder / "weights"})["weights_sha256"],
            *killed.weights_sha256);
  EXPECT_EQ(swarmctl({"train", "metrics", "killed"}).back()["step"], killed.step);
}

}  // namespace
}  // namespace swarmflow::test
