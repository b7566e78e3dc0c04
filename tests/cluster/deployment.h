#pragma once

#include "tests/cluster/database.h"

namespace swarmflow::test {

// A program on a host of its own, which can be started again there.
class Node {
 public:
  explicit Node(fs::path log) : log_(std::move(log)) {}

  void Start();
  // Sends the signal and waits for the end. The test fails, with the last words, unless that has `status`.
  void Stop(int signal, int status) const;
  [[nodiscard]] std::string Address() const { return host.Address() + ":17433"; }
  [[nodiscard]] std::string Log() const { return ReadFile(log_); }
  [[nodiscard]] std::string EndOfLog() const;

  Host host;
  std::vector<std::string> command;
  std::vector<std::string> environment;
  std::unique_ptr<Process> process;

 private:
  fs::path log_;
};

// A cluster as an operator would run it: separate processes on one PostgreSQL, with mutual TLS and tokens on
// every link. Servers are added before the workers and clients that are to know them.
class Deployment : public TempFolder {
 public:
  struct Options {
    bool standby = false;
    std::vector<std::string> server_flags;
    fs::path programs = ProgramPath("");
  };

  explicit Deployment(Options options);
  // Shows the logs' ends if the test has failed.
  ~Deployment();

  Node& AddServer(const std::string& name, const std::string& services,
                  const std::vector<std::string>& flags = {});
  // h1, h2, m1 and m2.
  void AddFourServers();
  // A swarmflow-worker.
  Node& AddTrainer(const std::string& name, const std::vector<std::string>& flags = {},
                   std::vector<std::string> environment = {});
  // The program in worker_main.cc.
  Node& AddLedgerWorker(const std::string& name);
  Node& At(const std::string& name) { return nodes_.at(name); }

  // For every server, or one. The tokens are "admin", "writer" and "reader", the last two for "default".
  [[nodiscard]] ClientOptions OptionsFor(const std::string& token, const std::string& server = "") const;
  [[nodiscard]] Client MakeClient(const std::string& server = "") const {
    return Client(OptionsFor("admin", server));
  }
  [[nodiscard]] std::vector<std::string> CredentialFlags(const std::string& token) const;
  [[nodiscard]] static std::string Token(const std::string& name) { return "the-secret-token-of-" + name; }
  // Writes NAME.pem and NAME.key, which are valid for every host, and NAME-ca.pem, which signed them.
  void MakeCertificate(const std::string& name) const;

  [[nodiscard]] bool IsMember(const Node& server) const;
  // Until every server is a member that holds shards, and all shards are held.
  void AwaitSettled() const;

  OperatorsDatabase database;

 private:
  Node& Add(const std::string& name);

  Options options_;
  std::vector<std::string> servers_;
  std::map<std::string, Node> nodes_;
};

}  // namespace swarmflow::test
