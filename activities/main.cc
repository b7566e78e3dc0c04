#include <iostream>

#include "activities/arithmetic/host.h"
#include "activities/generate.h"
#include "activities/machine.h"
#include "activities/run_activities.h"
#include "activities/run_gauges.h"
#include "activities/stage_host.h"
#include "common/operator_flags.h"
#include "swarmflow/training/workflow.h"
#include "workflows/contract.h"

namespace swarmflow::training {
namespace {

// Together they keep the promise that a worker exits within 10 s of being asked to.
constexpr Duration kHandOverPatience{8500};
constexpr Duration kExitLimit{9500};

struct WorkerFlags {
  ClientOptions client;
  // Passes wait for other workers, so a grace would only put off the recovery.
  WorkerOptions worker{.task_queue = std::string(kDefaultTaskQueue), .shutdown_grace = {}};
  std::string device = "cpu";
  int cores = UsableCores();
  std::uint64_t memory = UsableMemory() / 10 * 9;
  std::string host = HostName();
  std::string zone;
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

[[noreturn]] void Serve(const WorkerFlags& flags) {
  const Client client(flags.client);
  WorkerOptions options = flags.worker;
  std::optional<StageHost> stages;
  if (std::ranges::contains(flags.roles, "stages")) {
    Address listen = Address::Parse(flags.listen);
    const Credentials credentials = Credentials::Read(flags.credentials);
    CheckTensorPort(flags, credentials);
    stages.emplace(flags.client,
                   Site{Roots(AllowedRoots(flags)), flags.cores, flags.memory, KindOfArithmetic()}, listen,
                   credentials);
    const Labels labels = {{"address", Advertised(flags.advertise, listen).ToString()},
                           {"instance", stages->Instance()},
                           {"arithmetic", stages->GetSite().arithmetic},
                           {"host", flags.host},
                           {"zone", flags.zone},
                           {"cores", std::to_string(flags.cores)}};
    for (const auto& [name, value] : labels) options.labels[std::string(kLabelPrefix) + name] = value;
  }
  options.before_stop = [&stages] {
    std::thread([] {
      std::this_thread::sleep_for(kExitLimit);
      std::_Exit(0);
    }).detach();
    if (stages) stages->HandOver(kHandOverPatience);
  };

  Worker worker(client, options);
  if (std::ranges::contains(flags.roles, "workflows")) RegisterWorkflow(worker);
  if (stages) {
    stages->Serve(worker);
    ServeRunActivities(worker, client, options.task_queue, stages->GetSite().roots);
  }
  worker.Run();
  std::_Exit(0);  // A pass may still be running, or stuck.
}

void RunWorker(WorkerFlags flags) {
  if (flags.device != "cpu") {
    throw std::runtime_error(
        std::format("there is no device '{}' in this build; the devices found are: cpu", flags.device));
  }
  UseCredentials(flags.client, flags.credentials);
  std::jthread gauges;
  if (flags.metrics.Start()) gauges = ShowRunGauges(flags.client, flags.worker.task_queue);
  Serve(flags);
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
  app.add_option("--cores", flags.cores, "How many cores its passes may use")->check(CLI::Range(1, 4096));
  app.add_option("--memory", flags.memory,
                 "How much memory runs may plan on, as in 24GiB (default: 90% of all)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->type_name("SIZE")
      ->default_str("");
  app.add_option("--host", flags.host, "The machine; a layer's replicas avoid sharing one");
  app.add_option("--zone", flags.zone, "The group of machines that may fail together, likewise");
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
  app.add_option("--allow-root", flags.roots,
                 "A folder or s3://BUCKET/PREFIX under which runs may read and write (default: the working "
                 "directory, or anywhere if the "
                 "server is on loopback)")
      ->check(CLI::Validator(
          [](std::string& root) { return IsObjectUrl(root) ? "" : CLI::ExistingDirectory(root); }, ""))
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
