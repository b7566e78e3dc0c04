#include <iostream>

#include "activities/arithmetic/host.h"
#include "activities/generate.h"
#include "activities/run_activities.h"
#include "activities/run_gauges.h"
#include "activities/stage_host.h"
#include "common/operator_flags.h"
#include "swarmflow/training/workflow.h"
#include "workflows/contract.h"

namespace swarmflow::training {
namespace {

struct WorkerFlags {
  ClientOptions client;
  // Passes wait for other workers, so a grace would only put off the recovery.
  WorkerOptions worker{.task_queue = std::string(kDefaultTaskQueue), .shutdown_grace = {}};
  std::string device = "cpu";
  std::string listen = "127.0.0.1:0";
  std::string advertise;
  std::vector<std::string> roles{"workflows", "stages"};
  std::vector<fs::path> roots;
  CredentialFiles credentials;
  bool allow_unauthenticated = false;
  MetricsEndpoint metrics;
};

std::vector<fs::path> AllowedRoots(const WorkerFlags& flags) {
  if (!flags.roots.empty()) return flags.roots;
  // Whoever can reach a server on loopback is on this machine already.
  const bool local = std::ranges::all_of(ServerAddresses(flags.client.address), &Address::IsLoopback);
  if (local) return {"/", "s3://"};
  return {fs::current_path()};
}

void CheckTensorPort(const WorkerFlags& flags, const Credentials& credentials) {
  if (!credentials.cert.empty() && credentials.ca.empty())
    throw CLI::ValidationError("--tls-cert",
                               "give --tls-ca too, by which other workers' certificates are checked");
  if (Address::Parse(flags.listen).IsLoopback() || !credentials.cert.empty() || flags.allow_unauthenticated)
    return;
  throw CLI::ValidationError(
      std::format("{} is beyond loopback, so give --tls-ca, --tls-cert and --tls-key; or, on a network that "
                  "you trust, add "
                  "--allow-unauthenticated",
                  flags.listen));
}

void RunWorker(WorkerFlags flags) {
  if (flags.device != "cpu") {
    throw std::runtime_error(
        std::format("there is no device '{}' in this build; the devices found are: cpu", flags.device));
  }
  UseCredentials(flags.client, flags.credentials);
  const Client client(flags.client);
  const Roots roots(AllowedRoots(flags));
  std::optional<StageHost> stages;
  if (std::ranges::contains(flags.roles, "stages")) {
    Address listen = Address::Parse(flags.listen);
    const Credentials credentials = Credentials::Read(flags.credentials);
    CheckTensorPort(flags, credentials);
    stages.emplace(listen, credentials, roots);
    flags.worker.labels = {{std::string(kAddressLabel), Advertised(flags.advertise, listen).ToString()},
                           {std::string(kArithmeticLabel), KindOfArithmetic()}};
  }

  Worker worker(client, flags.worker);
  if (std::ranges::contains(flags.roles, "workflows")) RegisterWorkflow(worker);
  if (stages) {
    stages->Serve(worker);
    ServeRunActivities(worker, client, flags.worker.task_queue, roots);
  }
  std::jthread gauges;
  if (flags.metrics.Start()) gauges = ShowRunGauges(flags.client, flags.worker.task_queue);
  worker.Run();
}

int WorkerMain(int argc, char** argv) {
  WorkerFlags flags;
  CLI::App app("A Swarmflow worker: runs training workflows, and the stages that they place on it.",
               "swarmflow-worker");
  app.option_defaults()->always_capture_default();
  app.add_option("--address", flags.client.address,
                 "The servers, with commas between (default 127.0.0.1:7433)")
      ->type_name("HOST:PORT")
      ->envname("SWARMFLOW_ADDRESS")
      ->check(AddressListValidator());
  app.add_option("--name", flags.worker.name, "What to call this worker (default HOST:PID)");
  app.add_option("--device", flags.device, "Where to compute");
  app.add_option("--namespace", flags.client.namespace_name, "The namespace to serve");
  app.add_option("--task-queue", flags.worker.task_queue, "The task queue to serve");
  app.add_option("--listen", flags.listen,
                 "Where to take tensors from other workers; port 0 takes a free one")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  app.add_option("--advertise", flags.advertise, "Where other workers reach this one, if not at --listen")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  app.add_option("--roles", flags.roles, "What to run")
      ->delimiter(',')
      ->check(CLI::IsMember({"workflows", "stages"}));
  app.add_option(
         "--allow-root", flags.roots,
         "A folder or s3://BUCKET/PREFIX under which runs may read and write (default: the working directory, or anywhere if the "
         "server is on loopback)")
      ->check(CLI::Validator([](std::string& root) { return IsObjectUrl(root) ? "" : CLI::ExistingDirectory(root); }, ""))
      ->default_str("");
  flags.metrics.AddFlags(app);
  AddCredentialFlags(app, flags.credentials);
  app.add_flag("--allow-unauthenticated", flags.allow_unauthenticated,
               "Take tensors beyond loopback without TLS")
      ->group("Credentials");

  // For `swarmctl train generate`, which does not link LibTorch.
  fs::path checkpoint;
  Sampling sampling;
  CLI::App* generate = app.add_subcommand("generate")->group("");
  generate->add_option("checkpoint", checkpoint)->required();
  generate->add_option("length", sampling.length)->required();
  generate->add_option("temperature", sampling.temperature)->required();
  generate->add_option("seed", sampling.seed)->required();
  generate->add_option("prompt", sampling.prompt, "After one character, so that it is never empty")
      ->required();

  app.callback([&] {
    if (!generate->parsed()) {
      RunWorker(flags);
      return;
    }
    sampling.prompt.erase(0, 1);
    std::cout << Generate(checkpoint, sampling);
  });
  return RunCommandLine(app, argc, argv);
}

}  // namespace
}  // namespace swarmflow::training

int main(int argc, char** argv) {
  swarmflow::training::PrepareProcess();
  return swarmflow::training::WorkerMain(argc, argv);
}
