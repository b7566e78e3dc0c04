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

  Run({SWARMFLOW_CMAKE, "--install", ProgramPath(".."), "--prefix", folder / "installed"});
  Run({SWARMFLOW_CMAKE, "-S", "project", "-B", "build",
       "-DCMAKE_PREFIX_PATH=" + (folder / "installed").string(),
       std::string("-DCMAKE_CXX_COMPILER=") + SWARMFLOW_CXX, "-GNinja"});
  Run({SWARMFLOW_CMAKE, "--build", "build"});
  EXPECT_EQ(Run({folder / "build/hello"}), "Hello, world!\n");
  Run({folder / "build/others"});
  EXPECT_THAT(Run({"ldd", folder / "build/others"}),
              AllOf(HasSubstr("libprotobuf"), Not(HasSubstr("torch"))));
  EXPECT_THAT(Run({folder / "installed/bin/swarmctl", "workflow", "result", "hello-1"}), HasSubstr("Hello"));
}

}  // namespace
}  // namespace swarmflow::test
