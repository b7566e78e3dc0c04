// Training with no shared disk, against a real S3 server.

#include "activities/data/corpus.h"
#include "activities/storage/run_folder.h"
#include "tests/cluster/deployment.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

// SeaweedFS, on a host of its own. The environment names it to this process and its children.
class ObjectStore : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    folder = std::make_unique<TempFolder>();
    WriteFile(*folder / "identities.json",
              R"({"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                                               "credentials": [{"accessKey": "key", "secretKey": "the-s3-secret"}]}]})");
    server = std::make_unique<Node>(*folder / "log");
    server->command = {ToolPath("weed"),
                       "server",
                       "-dir=" + folder->Path().string(),
                       "-ip=" + server->host.Address(),
                       "-master.telemetry=false",
                       "-master.volumeSizeLimitMB=64",
                       "-master.raftHashicorp",
                       "-master.electionTimeout=1s",
                       "-volume.max=32",
                       "-volume.minFreeSpace=0",
                       "-s3",
                       "-s3.port.iceberg=0",
                       "-s3.config=" + (*folder / "identities.json").string()};
    server->Start();
    setenv("AWS_ENDPOINT_URL", std::format("http://{}:8333", server->host.Address()).c_str(), 1);
    setenv("AWS_ACCESS_KEY_ID", "key", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "the-s3-secret", 1);
    unsetenv("AWS_ENDPOINT_URL_S3");
    unsetenv("SWARMFLOW_S3_INSTANCE_CREDENTIALS");
    WaitUntil([] {
      try {
        training::WriteStored("s3://runs/text", SampleText());
        return true;
      } catch (const std::system_error&) {
        return false;
      }
    });
  }

  static void TearDownTestSuite() {
    server.reset();
    folder.reset();
  }

  static inline std::unique_ptr<TempFolder> folder;
  static inline std::unique_ptr<Node> server;
};

TEST_F(ObjectStore, HoldsLargeFilesAndFoldersAndNoticesAChangedCorpus) {
  const std::string large = SampleText(40 << 20);
  training::Store& store = training::StoreOf("s3://runs");
  training::WriteStored("s3://runs/a b/ü/large", large);
  EXPECT_TRUE(training::ReadStored("s3://runs/a b/ü/large") == large);
  EXPECT_THAT(store.List("s3://runs/a b"), ElementsAre("ü"));

  training::Config config = TinyConfig(folder->Path(), 1);
  WriteFile(config.data.path, large);
  const std::vector<std::int64_t> sample =
      training::Corpus(config, PreparedRun(config)).TrainingBatch(3, 1).tokens;
  config.data.path = "s3://runs/a b/ü/large";
  training::Corpus corpus(config, PreparedRun(config));
  EXPECT_EQ(corpus.TrainingBatch(3, 1).tokens, sample);
  training::WriteStored(config.data.path, '#' + large.substr(1));
  EXPECT_THAT(MessageOf([&] { corpus.TrainingBatch(9, 0); }), HasSubstr("has changed since the run began"));

  store.Delete("s3://runs/a b");
  EXPECT_FALSE(store.SizeOf(config.data.path));
}

TEST_F(ObjectStore, WrongCredentialsAreNamedAndAFileOfRightOnesWorks) {
  const auto check = [](std::vector<std::string> environment) {
    return RunProgram({ProgramPath("swarmctl"), "train", "check", "--data", "S3://runs/text"},
                      std::move(environment));
  };
  EXPECT_THAT(check({"AWS_SECRET_ACCESS_KEY=wrong"}).errors, HasSubstr("check AWS_ACCESS_KEY_ID"));
  WriteFile(*folder / "credentials",
            "[default]\naws_access_key_id = key\naws_secret_access_key = the-s3-secret\n");
  EXPECT_EQ(check({"AWS_ACCESS_KEY_ID=", "AWS_SHARED_CREDENTIALS_FILE=" + (*folder / "credentials").string()})
                .status,
            0);
}

TEST_F(ObjectStore, WorkersThatShareNoDirectoryTrainAcrossAPartition) {
  Deployment cluster({.server_flags = {"--worker-lease", "3"}});
  cluster.AddServer("server", "history,matching");
  cluster.AwaitSettled();
  for (const char* name : {"t1", "t2", "t3", "t4"}) cluster.AddTrainer(name, {"--allow-root", "s3://runs"});
  const Client client = cluster.MakeClient();
  training::Config local = TinyConfig(cluster.Path(), 1'000'000);
  local.checkpoint.every_steps = 40;
  training::Config config = local;
  config.data.path = "s3://runs/text";
  config.checkpoint.dir = "s3://runs/run";
  config.placement.replicas = 2;
  training::StartOrAttach(client, "run", {}, {config}, /*check_files=*/true);
  const auto progress = [&] { return training::DescribeTraining(client, "run").progress; };
  const auto await_steps_on = [&](std::size_t workers) {
    WaitUntil([&] { return WorkersIn(progress()).size() == workers; });
    WaitUntil([&, before = progress().step] { return progress().checkpoint_step > before + 30; });
  };
  await_steps_on(4);

  if (HasNetworkNamespaces()) {
    // Cut off from everything, and then only from the other workers.
    cluster.At("t1").host.Isolate();
    await_steps_on(3);
    cluster.At("t1").host.Heal();
    await_steps_on(4);
    for (const char* name : {"t1", "t3", "t4"})
      cluster.At(name).host.CutFrom(cluster.At("t2").host.Address());
    await_steps_on(3);
    for (const char* name : {"t1", "t3", "t4"}) cluster.At(name).host.Heal();
    await_steps_on(4);
    server->host.Isolate();
    WaitUntil([&] { return progress().message.value_or("").contains("s3://runs/run"); });
    // Two flushes and a save may fail in turn, each after three attempts of 10 s.
    WaitUntil([&] { return progress().retrying; }, 2min);
    server->host.Heal();
    await_steps_on(4);
    EXPECT_EQ(progress().steps_recomputed, 0);
  }
  for (const char* name : {"t1", "t2", "t3", "t4"}) cluster.At(name).process->Stop(SIGKILL);
  cluster.At("t1").Start();
  await_steps_on(1);
  EXPECT_LE(progress().steps_recomputed, 2 * config.checkpoint.every_steps);

  client.Cancel("run");
  local.steps = AwaitStatus(client, "run", "canceled").step;
  EXPECT_TRUE(ExportedBytes(config.checkpoint.dir) == UndisturbedWeights(local));
  EXPECT_EQ(training::RunFolder(config.checkpoint.dir).Checkpoints().size(), config.checkpoint.keep);
  EXPECT_THAT(cluster.At("t1").Log(), Not(HasSubstr("the-s3-secret")));
}

}  // namespace
}  // namespace swarmflow::test
