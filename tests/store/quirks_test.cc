// What object stores differ in, and how much is read from them. cluster/s3_test.cc has a real server.
#include <malloc.h>

#include "activities/storage/run_folder.h"
#include "tests/store/fake_s3.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

class Stores : public ::testing::Test {
 protected:
  // The environment names it to this process and its children.
  static FakeS3& Server() {
    static auto& server = *new FakeS3;
    return server;
  }

  Stores() {
    setenv("AWS_ENDPOINT_URL", Server().Endpoint().c_str(), 1);
    setenv("AWS_ACCESS_KEY_ID", "key", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "secret", 1);
    for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "SWARMFLOW_S3_INSTANCE_CREDENTIALS",
                             "http_proxy", "no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"})
      unsetenv(name);
    Server().Behave({});
    training::WriteStored("s3://runs/ids.bin", SampleText());
  }

  static std::string Check(std::vector<std::string> environment = {}) {
    return RunProgram({ProgramPath("swarmctl"), "train", "check", "--data", "s3://runs/ids.bin", "--set",
                       "model.vocab=65536"},
                      std::move(environment))
        .errors;
  }

  TempFolder folder;
};

TEST_F(Stores, AFolderIsDeletedThoughItHasNoKeyOfItsOwn) {
  training::WriteStored("s3://runs/old/step-00000001-p1/manifest.json", "{}");
  training::RunFolder("s3://runs/old").Delete("step-00000001-p1");
  EXPECT_THAT(training::StoreOf("s3://runs").List("s3://runs/old"), ElementsAre());
}

TEST_F(Stores, DataIsReadWithoutTheRightToListAndWithTheBucketInTheHostName) {
  Server().Behave({.hides_missing_keys = true});
  EXPECT_EQ(Check(), "");
  Server().Behave({.refuses_path_style = true});
  EXPECT_EQ(Check(), "");
}

TEST_F(Stores, AProxyInTheEnvironmentIsUsed) {
  // The endpoint is a closed port, so only the proxy can answer.
  EXPECT_EQ(Check({"AWS_ENDPOINT_URL=http://127.0.0.1:1", "http_proxy=" + Server().Endpoint()}), "");
}

TEST_F(Stores, AProfileCanRunAProgramForItsCredentialsAndAnExpiredTokenIsNamed) {
  WriteFile(folder / "given",
            R"({"Version": 1, "AccessKeyId": "from-process", "SecretAccessKey": "secret"})");
  WriteFile(folder / "config",
            std::format("[profile team]\ncredential_process = /bin/cat {}\n", (folder / "given").string()));
  Server().Behave({.access_key = "from-process"});
  EXPECT_THAT(Check(), HasSubstr("AccessDenied"));
  EXPECT_EQ(
      Check({"AWS_ACCESS_KEY_ID=", "AWS_PROFILE=team", "AWS_CONFIG_FILE=" + (folder / "config").string()}),
      "");
  Server().Behave({.token_expired = true});
  EXPECT_THAT(Check(),
              AllOf(HasSubstr("The provided token has expired"), Not(HasSubstr("AWS_ENDPOINT_URL"))));
}

TEST_F(Stores, ManySamplesAndSeveralPartsTravelAtOnce) {
  const std::string large = SampleText(70 << 20);
  Server().Behave({.awaited_requests = 4});
  training::WriteStored("s3://runs/large", large);
  Server().Behave({.awaited_requests = 64});
  std::vector<std::int64_t> starts;
  std::string expected;
  for (std::int64_t start = 0; starts.size() < 64; start += 1 << 20)
    expected += large.substr(starts.emplace_back(start), 9);
  EXPECT_EQ(training::StoreOf("s3://runs").OpenRanges("s3://runs/large")->Read(starts, 9), expected);
}

TEST_F(Stores, AnExportOrItsDigestHoldsFarLessThanTheCheckpoint) {
  training::Config config = TinyConfig(folder.Path(), 1);
  // A few layers are read ahead, so the model must have many more.
  config.model = {.layers = 96, .width = 256};
  config.checkpoint.dir = "s3://runs/wide";
  const training::Checkpoint checkpoint(WriteCheckpoint(config, {}, 1));
  const auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const std::size_t before = in_use();
  std::size_t most = 0;
  std::size_t weights = 0;
  checkpoint.Export([&](std::string_view bytes) {
    most = std::max(most, in_use());
    weights += bytes.size();
  });
  EXPECT_LT(most, before + (weights / 2));
}

TEST_F(Stores, InitialWeightsAreNotDownloadedOnceForEachLayer) {
  training::Config config = TinyConfig(folder.Path(), 1);
  const std::string weights = UndisturbedWeights(config);
  training::WriteStored(config.model.init_weights = "s3://runs/initial", weights);
  config.optimizer.lr = 0;
  EXPECT_TRUE(UndisturbedWeights(config) == weights);
  EXPECT_LT(Server().BytesServed("initial"), 3 * weights.size());
}

}  // namespace
}  // namespace swarmflow::test
