#include "cli/local/local_cluster.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <format>
#include <ranges>

#include "common/program/stop_signal.h"

namespace swarmflow::cli {
namespace {

void PauseBriefly() {
  if (WaitForStop(Duration(20))) throw Interrupted();
}

// A crash would only repeat, so it is reported. Signals from outside, and a clean stop, are mended.
bool EndedFromOutside(int status) {
  return status == 0 ||
         std::ranges::contains(std::array{SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGQUIT}, status - 128);
}

}  // namespace

LocalCluster::LocalCluster(Options options) : options_(std::move(options)) {
  MakeDirectories(options_.folder / "logs");
  const fs::path address_file = ServerFolder() / "address";
  fs::remove(address_file);
  StartServer();
  for (; !fs::exists(address_file); PauseBriefly()) Revive();
  address_ = absl::StripAsciiWhitespace(ReadFile(address_file));
  AwaitWorkers();
}

LocalCluster::~LocalCluster() {
  workers_.clear();
  server_->Stop();
}

void LocalCluster::StopWorkers(Duration patience) {
  for (const auto& [name, worker] : workers_) worker->Signal(SIGTERM);
  const TimePoint deadline = WallClock() + patience;
  for (const auto& [name, worker] : workers_) worker->WaitFor(std::max(deadline - WallClock(), Duration(0)));
  workers_.clear();
}

std::string LocalCluster::PageUrl() const {
  const fs::path file = ServerFolder() / "ui";
  return fs::exists(file) ? std::string(absl::StripAsciiWhitespace(ReadFile(file))) : "";
}

Client LocalCluster::MakeClient(Duration patience) const {
  return Client({.address = address_, .patience = patience});
}

std::unique_ptr<Process> LocalCluster::Launch(const std::string& name, const fs::path& program,
                                              std::vector<std::string> arguments,
                                              std::vector<std::string> environment) const {
  arguments.insert(arguments.begin(), options_.programs / program);
  // The user's credentials are for another cluster.
  for (const char* setting : {"TLS_CA", "TLS_CERT", "TLS_KEY", "TOKEN_FILE"})
    environment.push_back(std::format("SWARMFLOW_{}=", setting));
  return std::make_unique<Process>(ProcessOptions{.command = std::move(arguments),
                                                  .output = LogOf(name),
                                                  .errors = LogOf(name),
                                                  .environment = std::move(environment)});
}

void LocalCluster::StartServer() {
  server_.reset();
  std::vector<std::string> arguments = {"dev", "--data-dir", fs::absolute(ServerFolder()), "--listen",
                                        address_};
  arguments.append_range(options_.server_flags);
  server_ = Launch("server", "swarmflow-server", std::move(arguments), {});
}

void LocalCluster::StartWorker(const std::string& name, const std::vector<std::string>& more_flags) {
  workers_.erase(name);
  std::vector<std::string> arguments = {"--address", address_, "--name", name};
  arguments.append_range(options_.worker_flags);
  arguments.append_range(more_flags);
  // The default of a worker with another backend is to run only stages.
  if (!std::ranges::contains(arguments, "--roles"))
    arguments.insert(arguments.end(), {"--roles", "workflows,stages"});
  // A worker of the user's own lies elsewhere, and must find swarmflow-data.
  std::vector<std::string> environment = options_.worker_environment;
  environment.push_back(PathWithSiblings());
  workers_[name] = Launch(
      name, options_.worker_program.empty() ? "swarmflow-worker" : fs::absolute(options_.worker_program),
      std::move(arguments), environment);
}

void LocalCluster::AwaitWorkers() {
  const Client client = MakeClient(Duration(0));
  for (;; PauseBriefly()) {
    Revive();
    try {
      client.CheckHealth();
      const std::vector<WorkerInfo> listed = client.Workers();
      const auto connected = [&](const std::string& name) {
        return std::ranges::contains(listed, name, &WorkerInfo::name);
      };
      if (std::ranges::all_of(workers_ | std::views::keys, connected)) return;
    } catch (const RpcError& error) {
      if (error.GetCode() != RpcError::Code::kUnavailable) throw;
    }
  }
}

std::vector<std::string> LocalCluster::Revive() {
  std::vector<std::string> ended;
  const auto check = [&](const std::string& name, Process& process) {
    const std::optional<int> status = process.WaitFor(Duration(0));
    if (status && !EndedFromOutside(*status)) ThrowEnded(name, *status);
    if (status) ended.push_back(name);
  };
  check("server", *server_);
  for (const auto& [name, worker] : workers_) check(name, *worker);
  for (const std::string& name : ended) {
    if (workers_.contains(name)) {
      StartWorker(name);
    } else {
      StartServer();
    }
  }
  return ended;
}

void LocalCluster::ThrowEnded(const std::string& name, int status) const {
  // Our programs exit with 1 or 2 when they have said what is wrong.
  if (status <= 2) throw std::runtime_error(std::string(ErrorIn(MappedFile(LogOf(name)).Bytes())));
  throw std::runtime_error(std::format("{} crashed; see {}", name, LogOf(name).string()));
}

}  // namespace swarmflow::cli
