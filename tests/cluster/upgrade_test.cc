// What release 0.1 stored opens whole, and a cluster is replaced under a run.
#include "activities/storage/digest.h"
#include "common/text.h"
#include "server/postgres/private_postgres.h"
#include "tests/cluster/load.h"
#include "workflows/examples/examples.h"

namespace swarmflow::test {
namespace {

// Starts on `old_programs`. If they are today's, a migration is made by hand.
void ReplaceEverythingInMidTraining(const fs::path& old_programs) {
  Deployment cluster({.programs = old_programs});
  cluster.AddFourServers();
  cluster.AddLedgerWorker("w1");
  for (const char* name : {"t1", "t2"}) cluster.AddTrainer(name);
  AccountLoad load(cluster);
  load.Allow(1'000'000, 200ms);
  TrainingLoad training(cluster, 1000);
  const auto await_steps = [&] {
    WaitUntil([&, before = training.Current().step] { return training.Current().step >= before + 12; });
  };
  await_steps();

  const auto version = cluster.MakeClient().DescribeCluster().schema_version;
  const bool is_todays = old_programs == ProgramPath("");
  if (is_todays) {
    cluster.database.Sql(std::format(
        "ALTER TABLE swarmflow.runs ADD COLUMN note text; INSERT INTO swarmflow.migrations VALUES ({}, {})",
        version + 1, version));
  } else {
    RunOrThrow({ProgramPath("swarmflow-server"), "migrate", "--db", cluster.database.Url()});
  }
  for (const char* name : {"h1", "m1", "h2", "m2", "t1", "t2"}) {
    Node& node = cluster.At(name);
    node.Stop(SIGTERM, 0);
    node.command.front() = ProgramPath(fs::path(node.command.front()).filename().native());
    node.Start();
    cluster.AwaitSettled();
    await_steps();
  }
  EXPECT_EQ(training.Current().id, "run-0");
  EXPECT_GT(cluster.MakeClient().DescribeCluster().schema_version, version);
  load.Check();
  const training::Progress end = training.Check(/*same_bits=*/is_todays).front();
  EXPECT_EQ(end.steps_recomputed, 0) << Decode<std::string>(
      cluster.MakeClient().Describe(end.id).memo.at("events"));
  EXPECT_EQ(training::StepsOf(cluster.MakeClient(), end.id).size(), 1000 + (1000 / 25));

  training::Config config = TinyConfig(cluster.Path(), 1000);
  config.checkpoint.dir.clear();
  const ProgramOutput undisturbed =
      RunProgram({old_programs / "swarmctl", "train", "local", SaveConfig(cluster.Path(), config), "--dir",
                  cluster / "undisturbed", "--workers", "1", "--ui", "off", "--output", "json"});
  // The released arithmetic rounds differently.
  EXPECT_NEAR(nlohmann::json::parse(undisturbed.output)["validation_loss"].get<double>(),
              end.validation_loss.value(), is_todays ? 0 : 0.01);
  EXPECT_EQ(end.warnings.size(), is_todays ? 0 : 1);
}

TEST(Upgrade, ReplacingEveryProcessAfterAMigrationFailsNoCallAndLosesNoStep) {
  ReplaceEverythingInMidTraining(ProgramPath(""));
}

TEST(Drill, DISABLED_upgrade) {
  const char* released = std::getenv("SWARMFLOW_RELEASED_PROGRAMS");
  ASSERT_NE(released, nullptr) << "run ./dev drill upgrade";
  ReplaceEverythingInMidTraining(released);
}

// tests/released/README.md says what the folder holds.
class Released : public ::testing::Test {
 protected:
  Released() {
    fs::copy(SourcePath("tests/released/run"), run, fs::copy_options::recursive);
    const server::PrivatePostgres postgres(run / "server");
    RunOrThrow({server::PostgresProgram("psql"), postgres.Url(), "--quiet", "--set=ON_ERROR_STOP=1", "--file",
                SourcePath("tests/released/database.sql")});
  }

  TempFolder folder;
  const fs::path run = folder / "run";
};

TEST_F(Released, AKilledRunGoesOnFromItsCheckpointWithItsChangesAndItsCurve) {
  EXPECT_EQ(training::Sha256::Of(ExportedBytes(run)),
            training::Sha256::Of(ReadFile(SourcePath("tests/released/export.safetensors"))));
  // From the checkpoint alone, with the rate that the run was given before it.
  const nlohmann::json expected =
      SwarmctlJson({"train", "local", "--from", run, "--dir", folder / "from", "--ui", "off"});
  const nlohmann::json end = SwarmctlJson({"train", "local", "--dir", run, "--ui", "off"});
  EXPECT_EQ(end["weights_sha256"], expected["weights_sha256"]);
  EXPECT_EQ(end["learning_rate"], 0.005);
  EXPECT_EQ(end["steps_recomputed"], 7);
  EXPECT_EQ(end["reproducible"], false);
  EXPECT_THAT(end["warnings"].dump(), HasSubstr("with this release's arithmetic"));
  const nlohmann::json metrics = SwarmctlJson({"train", "metrics", "--dir", run});
  ASSERT_EQ(metrics.size(), 40);
  for (int step = 1; const nlohmann::json& row : metrics) {
    EXPECT_EQ(row["step"], step);
    EXPECT_EQ(row["validation_loss"].is_number(), step++ % 8 == 0) << row;
  }
}

TEST_F(Released, AnOpenWorkflowGoesOnAndAnExportIsStillInitialWeights) {
  cli::LocalCluster cluster({.folder = run, .programs = ProgramPath("")});
  const Client client = cluster.MakeClient();
  const WorkerThread worker(client, {.task_queue = examples::kQueue}, examples::RegisterAll);
  EXPECT_EQ(client.Describe("trip").status, RunStatus::kFailed);
  client.Send("expense", Signal<nlohmann::json>{"decision"}, {{"approved", true}, {"by", "a manager"}});
  EXPECT_EQ(client.Await(WorkflowHandle<std::string>{"expense"}), "approved by a manager");

  SwarmctlJson({"train", "check", SourcePath("tests/released/run.json"), "--set",
                "model.init_weights=" + SourcePath("tests/released/export.safetensors").string()});
}

}  // namespace
}  // namespace swarmflow::test
