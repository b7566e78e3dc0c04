// Without credentials, a port on loopback serves only its own account and root. These need root, to be
// another.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <sys/syscall.h>

#include <future>

#include "common/net/http.h"
#include "common/net/rpc.h"
#include "server/postgres/unprivileged.h"
#include "swarmflow/v1/tensor.grpc.pb.h"
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

class Accounts : public ::testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "acting as another account takes root";
    server::HandToDatabaseUser(folder.Path());
  }

  // As `nobody`, which may read the programs wherever they are built.
  std::unique_ptr<Process> AsStranger(std::vector<std::string> command, const std::string& log) const {
    command.front() = ProgramPath(command.front());
    return std::make_unique<Process>(ProcessOptions{.command = std::move(command),
                                                    .output = folder / log,
                                                    .errors = folder / log,
                                                    .prepare = server::BecomeDatabaseUser()});
  }
  [[nodiscard]] std::string StrangersOutput(std::vector<std::string> command) const {
    const std::string log = UniqueName();
    AsStranger(std::move(command), log)->Wait();
    return ReadFile(folder / log);
  }

  // A socket belongs to the account that makes it. Unlike the library's calls, this changes one thread only.
  template <class Action>
  static auto OnStrangersThread(const Action& action) {
    return std::async(std::launch::async,
                      [&] {
                        syscall(SYS_setfsuid, 65534);
                        return action();
                      })
        .get();
  }

  static int StatusOf(const std::string& url) {
    const std::size_t path = url.find('/', std::string_view("http://").size());
    const httplib::Result result = httplib::Client(url.substr(0, path)).Get(url.substr(path));
    return result ? result->status : 0;
  }

  TempFolder folder;
};

TEST_F(Accounts, AnotherAccountCanUseNoPortOfAServerOrAWorker) {
  TestCluster cluster("10", {"--metrics", "127.0.0.1:0"});
  StartWorkers(cluster, 1);
  const Client client = cluster.MakeClient();
  client.Start(Workflow<void()>{"Kept"}, {.id = "kept", .task_queue = "none"});
  EXPECT_THAT(
      StrangersOutput({"swarmctl", "--address", cluster.ServerAddress(), "workflow", "terminate", "kept"}),
      HasSubstr("That port belongs to account 'root'"));
  EXPECT_EQ(client.Describe("kept").status, RunStatus::kRunning);
  EXPECT_THAT(ReadFile(cluster.LogOf("server")), HasSubstr("refusing account 'nobody'"));

  const std::string log = ReadFile(cluster.LogOf("w1"));
  for (const std::string& url :
       {cluster.PageUrl(),
        std::vector<std::string>(absl::StrSplit(log.substr(log.find("http://")), '\n')).front()}) {
    EXPECT_EQ(StatusOf(url), 200) << url;
    EXPECT_EQ(OnStrangersThread([&] { return StatusOf(url); }), 403) << url;
  }
  const auto ping = [address = client.Workers().at(0).labels.at("stages.address")] {
    grpc::ClientContext context;
    v1::PingResponse response;
    return v1::Tensors::NewStub(OpenChannel(Address::Parse(address)))->Ping(&context, {}, &response).ok();
  };
  EXPECT_TRUE(ping());
  EXPECT_FALSE(OnStrangersThread(ping));
}

TEST_F(Accounts, AWorkerObeysOnlyItsOwnAccountsServerAndRootMayUseAny) {
  const auto server = AsStranger(
      {"swarmflow-server", "dev", "--data-dir", folder / "db", "--listen", "127.0.0.1:0", "--ui", "off"},
      "server");
  WaitUntil([&] { return fs::exists(folder / "db/address"); });
  const std::string address(absl::StripAsciiWhitespace(ReadFile(folder / "db/address")));
  const Client client({.address = address});
  client.CheckHealth();

  const auto start_worker = [&](const std::string& name, const std::vector<std::string>& flags) {
    ProcessOptions options{.command = {ProgramPath("swarmflow-worker"), "--address", address, "--name", name},
                           .errors = folder / name};
    options.command.append_range(flags);
    return std::make_unique<Process>(options);
  };
  const WorkerThread of_the_sdk(client, {.task_queue = "training", .name = "sdk"},
                                training::RegisterWorkflow);
  const auto wary = start_worker("wary", {});
  const auto trusting = start_worker("trusting", {"--allow-unauthenticated"});
  const auto own = AsStranger({"swarmflow-worker", "--address", address, "--name", "own"}, "own");
  WaitUntil([&] {
    return ReadFile(folder / "wary").contains("it belongs to account 'nobody'") &&
           client.Workers().size() >= 2;
  });
  EXPECT_THAT(client.Workers() | std::views::transform(&WorkerInfo::name) | std::ranges::to<std::set>(),
              ElementsAre("own", "trusting"));
  server->Stop();
}

TEST_F(Accounts, AnOperatorCanOpenAServerToEveryAccount) {
  const cli::LocalCluster cluster(
      {.folder = folder / "open", .programs = ProgramPath(""), .server_flags = {"--allow-unauthenticated"}});
  EXPECT_EQ(
      AsStranger({"swarmctl", "--address", cluster.ServerAddress(), "workflow", "count"}, "count")->Wait(),
      0);
}

TEST(Credentials, TheScriptLeavesNoKeyOfTheAuthority) {
  const TempFolder folder;
  ASSERT_EQ(RunProgram({SourcePath("deploy/make-credentials.sh"), folder / "keys", "10.0.0.1"}).status, 0);
  for (const fs::directory_entry& file : fs::directory_iterator(folder / "keys"))
    EXPECT_EQ(ReadFile(file).contains("PRIVATE KEY"), file.path().filename() == "tls.key") << file;
}

}  // namespace
}  // namespace swarmflow::test
