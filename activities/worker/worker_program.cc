#include "activities/worker/worker_program.h"

#include <google/protobuf/json/json.h>

#include <iostream>

#include "activities/stage/layer_loader.h"
#include "activities/storage/store.h"
#include "activities/worker/check/arithmetic_check.h"
#include "activities/worker/evaluate.h"
#include "activities/worker/generate.h"
#include "activities/worker/run_gauges.h"
#include "activities/worker/sessions.h"
#include "common/program/operator_flags.h"
#include "common/program/size_flag.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/config_json.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::training {
namespace {

struct WorkerFlags {
  // Passes wait for other workers, so a grace would only put off the recovery.
  SessionOptions session{.worker = {.task_queue = std::string(kDefaultTaskQueue), .shutdown_grace = {}},
                         .host = HostName()};
  std::vector<std::string> devices;
  std::string listen = "127.0.0.1:0";
  std::vector<std::string> roles;
  std::vector<fs::path> roots;
  CredentialFiles credentials;
  bool allow_unauthenticated = false;
  MetricsEndpoint metrics;
};

std::vector<fs::path> AllowedRoots(const WorkerFlags& flags) {
  if (!flags.roots.empty()) return flags.roots;
  // A server on loopback is this account's or root's, and serves only those whom they let in.
  const bool local = std::ranges::all_of(ServerAddresses(flags.session.client.address), &Address::IsLoopback);
  if (local) return {"/", "s3://", "hf://"};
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

void Serve(const WorkerProgram& program, WorkerFlags flags) {
  SessionOptions& session = flags.session;
  UseCredentials(session.client, flags.credentials);
  session.client.trusted_accounts =
      flags.allow_unauthenticated ? TrustedAccounts::kAny : TrustedAccounts::kOwn;
  session.runs_workflows = std::ranges::contains(flags.roles, "workflows");
  if (std::ranges::contains(flags.roles, "stages")) {
    session.roots = AllowedRoots(flags);
    session.listen = Address::Parse(flags.listen);
    session.credentials = Credentials::Read(flags.credentials);
    session.credentials.trusts_any_account = flags.allow_unauthenticated;
    CheckTensorPort(flags, session.credentials);
    session.backends = program.open(flags.devices);
  }
  std::jthread gauges;
  if (flags.metrics.Start()) gauges = ShowRunGauges(session.client, session.worker.task_queue);
  ServeSessions(session);
}

void PrintManifest(const Backend& backend, const std::string& config) {
  std::string json;
  const v1::ModelManifest manifest =
      ToProto(DescribeModel(backend, ParseConfig(nlohmann::json::parse(config))));
  if (!google::protobuf::json::MessageToJsonString(manifest, &json).ok())
    throw std::runtime_error("the manifest is not valid");
  std::cout << json << '\n';
}

}  // namespace

int RunWorkerProgram(const WorkerProgram& program, int argc, char** argv) {
  WorkerFlags flags{.devices = program.default_devices, .roles = program.default_roles};
  CLI::App app(program.summary, program.name);
  app.option_defaults()->always_capture_default();
  app.add_option("--address", flags.session.client.address,
                 "The servers, with commas between (default 127.0.0.1:7433)")
      ->type_name("HOST:PORT")
      ->envname("SWARMFLOW_ADDRESS")
      ->check(AddressListValidator());
  app.add_option("--name", flags.session.worker.name, "What to call this worker (default HOST:PID)");
  app.add_option("--device", flags.devices, program.device_help)->delimiter(',');
  app.add_option("--sharers", flags.session.sharers)->group("")->check(CLI::PositiveNumber);
  app.add_option("--cores", flags.session.cores,
                 "How many cores its passes may use (default: all; 2 for a GPU)")
      ->check(CLI::Range(1, 4096));
  app.add_option("--memory", flags.session.memory,
                 "How much memory runs may plan on, as in 24GiB (default: 90% of all)")
      ->transform(SizeInBytes())
      ->type_name("SIZE")
      ->default_str("");
  app.add_option(
         "--host-memory", flags.session.host_memory,
         "For each GPU or TPU, how much of the host's memory runs may plan on (default: its share of 90%)")
      ->transform(SizeInBytes())
      ->type_name("SIZE")
      ->default_str("");
  AddDrainTimeout(app, flags.session.drain_timeout);
  app.add_option("--host", flags.session.host, "The machine; a layer's replicas avoid sharing one");
  app.add_option("--zone", flags.session.zone,
                 "Its site or rack; replicas avoid sharing one, and an island keeps to one");
  app.add_option("--namespace", flags.session.client.namespace_name, "The namespace to serve");
  app.add_option("--task-queue", flags.session.worker.task_queue, "The task queue to serve");
  app.add_option("--listen", flags.listen,
                 "Where to take tensors from other workers; port 0 takes a free one")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  app.add_option("--advertise", flags.session.advertise,
                 "Where other workers reach this one, if not at --listen")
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
          [](std::string& root) {
            return IsObjectUrl(root) || IsHubUrl(root) ? "" : CLI::ExistingDirectory(root);
          },
          ""))
      ->default_str("");
  flags.metrics.AddFlags(app);
  AddCredentialFlags(app, flags.credentials);
  app.add_flag("--allow-unauthenticated", flags.allow_unauthenticated,
               "Without TLS, take tensors from anyone, and obey a server of another account")
      ->group("Credentials");

  // These commands are for swarmctl, which has no backend.
  std::string config;
  CLI::App* describe = app.add_subcommand("describe")->group("");
  describe->add_option("config", config)->required();
  fs::path checkpoint;
  Sampling sampling;
  CLI::App* generate = app.add_subcommand("generate")->group("");
  generate->add_option("checkpoint", checkpoint)->required();
  generate->add_option("length", sampling.length)->required();
  generate->add_option("temperature", sampling.temperature)->required();
  generate->add_option("top-k", sampling.top_k)->required();
  generate->add_option("--tokenizer", sampling.tokenizer);
  generate->add_option("--top-p", sampling.top_p);
  generate->add_flag("--chat", sampling.chat);
  generate->add_option("--system", sampling.system, "After one character");
  generate->add_option("seed", sampling.seed)->required();
  generate->add_option("prompt", sampling.prompt, "After one character, so that it is never empty")
      ->required();
  CLI::App* evaluate = app.add_subcommand("evaluate")->group("");
  evaluate->add_option("config", config)->required();
  evaluate->add_option("--checkpoint", checkpoint);
  Precision base_precision = Precision::kFloat32;
  evaluate->add_flag_callback("--bfloat16-weights", [&] { base_precision = Precision::kBfloat16; });
  // This one is for swarmflow-check-host.
  fs::path cases;
  bool record = false;
  CLI::App* check = app.add_subcommand("check")->group("");
  check->add_option("cases", cases)->required();
  check->add_flag("--record", record);

  app.callback([&] {
    if (describe->parsed()) {
      PrintManifest(*program.open({"cpu"}).front(), config);
    } else if (generate->parsed()) {
      for (std::string* text : {&sampling.prompt, &sampling.system}) text->erase(0, 1);
      std::cout << Generate(*program.open({"cpu"}).front(), checkpoint, sampling);
    } else if (evaluate->parsed()) {
      Config parsed = ParseConfig(nlohmann::json::parse(config));
      if (!parsed.lora.On()) parsed.lora.base_precision = base_precision;
      const MeanLoss result = EvaluateModel(*program.open({"cpu"}).front(), parsed, checkpoint);
      std::cout << nlohmann::json{{"loss", result.loss}, {"tokens", result.tokens}};
    } else if (check->parsed()) {
      (record ? RecordCases : CheckCases)(*program.open(flags.devices).front(), cases, std::cout);
    } else {
      Serve(program, flags);
    }
  });
  return RunCommandLine(app, argc, argv);
}

int RunTorchWorker(OpenBackends open, int argc, char** argv) {
  return RunWorkerProgram(
      {.name = "swarmflow-worker",
       .summary = "A Swarmflow worker: runs training workflows, and the stages that they place on it.",
       .device_help = "Where to compute: cpu, cuda:N, several with commas between, or cuda for every GPU",
       .default_devices = {"cpu"},
       .default_roles = {"workflows", "stages"},
       .open = std::move(open)},
      argc, argv);
}

}  // namespace swarmflow::training
