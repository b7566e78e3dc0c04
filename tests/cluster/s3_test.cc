// Training with no shared disk, against a real S3 server.

#include "activities/data/corpus.h"
#include "activities/storage/run_folder.h"
#include "tests/cluster/deployment.h"
#include "tests/cluster/object_store.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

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
