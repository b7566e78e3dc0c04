#include "tests/cluster/deployment.h"

#include <absl/strings/str_join.h>

#include <print>

namespace swarmflow::test {

void Node::Start() {
  process.reset();
  process = std::make_unique<Process>(ProcessOptions{.command = command,
                                                     .output = log_,
                                                     .errors = log_,
                                                     .environment = environment,
                                                     .prepare = host.Enter()});
}

void Node::Stop(int signal, int status) const {
  process->Signal(signal);
  EXPECT_EQ(process->Wait(), status) << EndOfLog();
}

std::string Node::EndOfLog() const {
  const std::string log = Log();
  return log.substr(log.size() - std::min<std::size_t>(log.size(), 2000));
}

Deployment::Deployment(Options options)
    : database(Path() / "postgres", options.standby), options_(std::move(options)) {
  RunOrThrow({options_.programs / "swarmflow-server", "migrate", "--db", database.Url()});
  MakeCertificate("tls");
  nlohmann::json tokens;
  for (const auto& [name, space, right] :
       {std::tuple("admin", "*", "admin"), {"writer", "default", "write"}, {"reader", "default", "read"}}) {
    tokens.push_back({{"name", name}, {"token", Token(name)}, {"rights", {{space, right}}}});
    WriteFile(Path() / (std::string(name) + ".token"), Token(name) + '\n');
  }
  WriteFile(Path() / "tokens.json", nlohmann::json{{"tokens", tokens}}.dump());
}

Deployment::~Deployment() {
  if (!::testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  for (const auto& [name, node] : nodes_) std::println("--- {}\n{}", name, node.EndOfLog());
}

void Deployment::MakeCertificate(const std::string& name) const {
  const std::string stem = Path() / name;
  const auto request = [&](std::vector<std::string> more) {
    more.insert(more.begin(), {ToolPath("openssl"), "req", "-config", "/dev/null", "-x509", "-newkey", "ec",
                               "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"});
    RunOrThrow(std::move(more));
  };
  request({"-subj", "/CN=" + name + "-ca", "-addext", "basicConstraints=CA:true", "-keyout", stem + "-ca.key",
           "-out", stem + "-ca.pem"});
  request({"-subj", "/CN=" + name, "-CA", stem + "-ca.pem", "-CAkey", stem + "-ca.key", "-keyout",
           stem + ".key", "-out", stem + ".pem", "-addext",
           "subjectAltName=IP:" + absl::StrJoin(AllHostAddresses(), ",IP:")});
}

std::vector<std::string> Deployment::CredentialFlags(const std::string& token) const {
  return {"--tls-ca",  Path() / "tls-ca.pem", "--tls-cert",   Path() / "tls.pem",
          "--tls-key", Path() / "tls.key",    "--token-file", Path() / (token + ".token")};
}

ClientOptions Deployment::OptionsFor(const std::string& token, const std::string& server) const {
  std::vector<std::string> addresses;
  for (const std::string& name : server.empty() ? servers_ : std::vector{server})
    addresses.push_back(nodes_.at(name).Address());
  return {.address = absl::StrJoin(addresses, ","),
          .patience = 1min,
          .tls_ca = Path() / "tls-ca.pem",
          .tls_cert = Path() / "tls.pem",
          .tls_key = Path() / "tls.key",
          .token_file = Path() / (token + ".token")};
}

Node& Deployment::Add(const std::string& name) {
  return nodes_.try_emplace(name, Path() / (name + ".log")).first->second;
}

Node& Deployment::AddServer(const std::string& name, const std::string& services,
                            const std::vector<std::string>& flags) {
  Node& node = Add(name);
  node.command = {options_.programs / "swarmflow-server",
                  "start",
                  "--db",
                  database.Url(),
                  "--listen",
                  node.Address(),
                  "--services",
                  services,
                  "--tokens",
                  Path() / "tokens.json",
                  "--require-client-certs"};
  for (const auto& more : {CredentialFlags("admin"), options_.server_flags, flags})
    node.command.append_range(more);
  node.Start();
  servers_.push_back(name);
  return node;
}

void Deployment::AddFourServers() {
  for (const char* name : {"h1", "h2", "m1", "m2"}) AddServer(name, *name == 'h' ? "history" : "matching");
  AwaitSettled();
}

Node& Deployment::AddTrainer(const std::string& name, const std::vector<std::string>& flags,
                             std::vector<std::string> environment) {
  Node& node = Add(name);
  node.command = {options_.programs / "swarmflow-worker",
                  "--address",
                  OptionsFor("writer").address,
                  "--name",
                  name,
                  "--listen",
                  node.Address()};
  for (const auto& more : {CredentialFlags("writer"), flags}) node.command.append_range(more);
  if (!std::ranges::contains(flags, "--allow-root"))
    node.command.insert(node.command.end(), {"--allow-root", Path()});
  node.environment = std::move(environment);
  node.Start();
  return node;
}

Node& Deployment::AddLedgerWorker(const std::string& name) {
  Node& node = Add(name);
  const ClientOptions client = OptionsFor("writer");
  node.command = {SiblingProgram("ledger_worker"), name, Path() / "executions"};
  node.environment = {"SWARMFLOW_ADDRESS=" + client.address, "SWARMFLOW_TLS_CA=" + client.tls_ca,
                      "SWARMFLOW_TLS_CERT=" + client.tls_cert, "SWARMFLOW_TLS_KEY=" + client.tls_key,
                      "SWARMFLOW_TOKEN_FILE=" + client.token_file};
  node.Start();
  return node;
}

bool Deployment::IsMember(const Node& server) const {
  return database.Sql(
             std::format("SELECT 1 FROM swarmflow.servers WHERE address = '{}' AND lease_until > now()",
                         server.Address())) == "1";
}

void Deployment::AwaitSettled() const {
  WaitUntil([&] {
    std::this_thread::sleep_for(50ms);
    return database.Sql(std::format(R"sql(
      SELECT count(epoch) = count(*) AND count(DISTINCT instance) FILTER (WHERE lease_until > now()) = {}
      FROM swarmflow.shards LEFT JOIN swarmflow.tenures USING (epoch) LEFT JOIN swarmflow.servers USING (instance))sql",
                                    std::ranges::count_if(servers_, [&](const std::string& name) {
                                      return nodes_.at(name).process->Running();
                                    }))) == "t";
  });
}

}  // namespace swarmflow::test
