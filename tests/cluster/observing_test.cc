#include <absl/strings/str_split.h>

#include <grpcpp/generic/generic_stub.h>
#include <netdb.h>
#include <sys/socket.h>

#include <future>
#include <regex>

#include "common/net/rpc.h"
#include "tests/cluster/ledger.h"
#include "tests/cluster/load.h"

namespace swarmflow::test {
namespace {

// The body, or nothing if the server is not there.
std::string HttpGet(const std::string& host, const std::string& port, const std::string& path) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) return "";
  const int connection = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string answer;
  const std::string request = std::format("GET {} HTTP/1.0\r\n\r\n", path);
  if (connect(connection, found->ai_addr, found->ai_addrlen) == 0 &&
      write(connection, request.data(), request.size()) > 0) {
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(connection, buffer.data(), buffer.size())) > 0;)
      answer.append(buffer.data(), size);
  }
  close(connection);
  freeaddrinfo(found);
  return answer.contains("\r\n\r\n") ? answer.substr(answer.find("\r\n\r\n") + 4) : "";
}

// One request and one answer, as bytes. It does for a stream's first exchange too.
std::string CallByName(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                       const std::string& request) {
  grpc::ClientContext context;
  const grpc::Slice slice(request);
  const grpc::ByteBuffer sent(&slice, 1);
  grpc::ByteBuffer received;
  std::promise<grpc::Status> done;
  grpc::GenericStub stub(channel);
  stub.UnaryCall(&context, method, {}, &sent, &received,
                 [&](grpc::Status status) { done.set_value(std::move(status)); });
  grpc::Slice whole;
  if (!done.get_future().get().ok() || !received.DumpToSingleSlice(&whole).ok()) return "";
  return {whole.begin(), whole.end()};
}

TEST(Observing, ARealPrometheusScrapesEveryMetricThatTheDashboardAndTheAlertsUse) {
  Deployment cluster({});
  const auto with_metrics = [](Node& node) {
    node.command.insert(node.command.end(),
                        {"--public-metrics", "--metrics", node.host.Address() + ":19464"});
    node.Start();
    return node.host.Address() + ":19464";
  };
  const std::string server = with_metrics(cluster.AddServer("server", "history,matching"));
  const std::string worker = with_metrics(cluster.AddTrainer("t1"));
  Node& other = cluster.AddTrainer("t2", {"--roles", "stages"});
  WriteFile(cluster / "prometheus.yml",
            std::format(R"yaml(
global: {{scrape_interval: 200ms}}
rule_files: ['{}']
scrape_configs: [{{job_name: swarmflow, static_configs: [{{targets: ['{}', '{}']}}]}}]
)yaml",
                        SourcePath("deploy/monitoring/alerts.yml").string(), server, worker));
  const Process prometheus(
      {.command = {ToolPath("prometheus"), "--config.file", cluster / "prometheus.yml", "--storage.tsdb.path",
                   cluster / "tsdb", "--web.listen-address", HubAddress() + ":19090"},
       .errors = cluster / "prometheus.log"});
  const auto value_of = [&](const std::string& query) {
    const auto answer =
        nlohmann::json::parse(HttpGet(HubAddress(), "19090", "/api/v1/query?query=" + query), nullptr, false);
    return answer.is_object() ? std::stod(answer.value("/data/result/0/value/1"_json_pointer, "-1")) : -1;
  };

  const Client client = cluster.MakeClient();
  client.Start(kSleeper, 1, {.id = "waits", .task_queue = "nobody"});
  client.Start(Workflow<void()>{"Unknown"}, {.id = "fails", .task_queue = "training"});
  WaitUntil([&] { return client.Workers().size() == 2; });
  const TrainingLoad training(cluster, 1'000'000);
  WaitUntil([&] { return training.Current().validation_loss.has_value(); });
  other.process->Stop(SIGKILL);
  WaitUntil([&] { return value_of("swarmflow_training_recoveries") > 0; });
  WaitUntil([&] { return value_of("sum(swarmflow_shards_owned)") == 128; });
  WaitUntil([&] { return value_of("swarmflow_backlog_tasks%7Btask_queue=%22nobody%22%7D") == 1; });
  EXPECT_THAT(value_of("swarmflow_training_loss"), AllOf(::testing::Gt(0), ::testing::Lt(6)));

  std::set<std::string> used;
  const std::regex name("swarmflow_[a-z_]+");
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(SourcePath("deploy/monitoring"))) {
    const std::string text = file.is_regular_file() ? ReadFile(file) : "";
    for (std::sregex_iterator match(text.begin(), text.end(), name), end; match != end; ++match)
      used.insert(match->str());
  }
  EXPECT_GT(used.size(), 15);
  for (const std::string& metric : used)
    EXPECT_NO_THROW(WaitUntil([&] { return value_of("count(" + metric + ")") > 0; })) << metric;
}

TEST(Observing, AServerAnswersHealthAndReflectionAndLogsJson) {
  Deployment cluster({});
  Node& server = cluster.AddServer("server", "history,matching");
  server.process.reset();
  fs::remove(cluster / "server.log");
  server.environment = {"SWARMFLOW_LOG_FORMAT=json"};
  server.Start();
  cluster.AddLedgerWorker("w\"1");
  const ClientOptions files = cluster.OptionsFor("admin");
  const auto channel = OpenChannel(Address::Parse(server.Address()),
                                   Credentials::Read({files.tls_ca, files.tls_cert, files.tls_key}));
  const std::string serving = "\x08\x01";  // status: SERVING
  const std::string list_services("\x3a\x00", 2);
  WaitUntil([&] { return CallByName(channel, "/grpc.health.v1.Health/Check", "") == serving; });
  EXPECT_THAT(CallByName(channel, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", list_services),
              HasSubstr("swarmflow.v1.Engine"));

  WaitUntil([&] { return cluster.MakeClient().Workers().size() == kLedgerQueues; });
  std::vector<std::string> workers;
  for (const std::string_view line : absl::StrSplit(server.Log(), '\n', absl::SkipEmpty()))
    workers.push_back(nlohmann::json::parse(line).value("worker", ""));
  EXPECT_THAT(workers, Contains("w\"1"));
}

}  // namespace
}  // namespace swarmflow::test
