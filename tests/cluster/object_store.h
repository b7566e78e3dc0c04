#pragma once

#include "activities/storage/store.h"
#include "tests/cluster/deployment.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {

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
                       "-volume.max=256",  // The drill `sites` writes over 2 GB of checkpoints.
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

}  // namespace swarmflow::test
