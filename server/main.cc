#include <malloc.h>

#include <absl/strings/ascii.h>

#include "common/contracts/shards.h"
#include "common/log.h"
#include "common/program/operator_flags.h"
#include "common/program/stop_signal.h"
#include "history/postgres/schema.h"
#include "server/postgres/private_postgres.h"
#include "server/server.h"

namespace swarmflow::server {
namespace {

constexpr int kDefaultPagePort = 7480;

struct Flags {
  std::string listen{kDefaultAddress};
  std::string advertise;
  std::string ui;
  std::string database;
  fs::path data_dir;
  std::vector<std::string> services{"history", "matching"};
  std::optional<int> shards;
  double shard_lease = 10;
  double worker_lease = 10;
  std::size_t max_calls = kMaxCallsInFlight;
  CredentialFiles credentials;
  fs::path tokens;
  bool require_certificates = false;
  bool allow_unauthenticated = false;
  MetricsEndpoint metrics;
};

Duration Seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

bool AsksForPage(const Flags& flags) { return !flags.ui.empty() && absl::AsciiStrToLower(flags.ui) != "off"; }

// Several `dev` servers may run on one machine, and none should fail for the want of a port that nobody
// chose.
std::string ServeDefaultPage(Server& server) {
  try {
    return server.ServePage({"127.0.0.1", kDefaultPagePort});
  } catch (const std::runtime_error&) {
    return server.ServePage({"127.0.0.1", 0});
  }
}

ListenOptions ListenOptionsOf(const Flags& flags) {
  ListenOptions options{.address = Address::Parse(flags.listen),
                        .credentials = Credentials::Read(flags.credentials),
                        .callers = flags.require_certificates ? Callers::kWithCertificate
                                   : flags.allow_unauthenticated || !flags.tokens.empty()
                                       ? Callers::kAnyone
                                       : Callers::kOwnAccount,
                        .access = flags.tokens.empty() ? Access() : Access(flags.tokens),
                        .max_calls = flags.max_calls};
  options.credentials.trusts_any_account = flags.allow_unauthenticated;
  const bool tls = !options.credentials.cert.empty();
  if (!tls && !options.credentials.ca.empty())
    throw CLI::ValidationError("--tls-ca", "a server that uses TLS also needs --tls-cert and --tls-key");
  if (flags.require_certificates && options.credentials.ca.empty())
    throw CLI::ValidationError("--require-client-certs", "give --tls-ca, --tls-cert and --tls-key too");
  const std::string& exposed = options.address.IsLoopback() && AsksForPage(flags) ? flags.ui : flags.listen;
  if (Address::Parse(exposed).IsLoopback() || (tls && (flags.require_certificates || !flags.tokens.empty())))
    return options;
  if (!flags.allow_unauthenticated) {
    throw CLI::ValidationError(
        std::format("{} is beyond loopback, so use TLS with --tokens or --require-client-certs; or, on a "
                    "network that you "
                    "trust, add --allow-unauthenticated",
                    exposed));
  }
  Log().warn(flags.tokens.empty() ? std::format("anyone who can reach {} can run and read workflows", exposed)
                                  : std::format("tokens reach {} without encryption", exposed));
  return options;
}

std::string AdvertisedAddress(const Flags& flags, const Server& server) {
  return Advertised(flags.advertise, server.ListeningOn()).ToString();
}

void RunMigrate(const std::string& url, std::optional<int> shards) {
  history::Connection connection = history::ConnectOrExplain(url);
  const int applied = history::Migrate(connection, shards);
  Log().info("the schema is up to date; migrations applied: {}", applied);
}

void RunDev(Flags& flags) {
  CatchStopSignals();
  Server server(ListenOptionsOf(flags));
  const bool has_metrics = flags.metrics.Start();
  PrivatePostgres postgres(flags.data_dir);
  RunMigrate(postgres.Url(), std::nullopt);
  fs::remove(flags.data_dir / "ui");
  if (flags.ui.empty() || AsksForPage(flags))
    WriteFile(
        flags.data_dir / "ui",
        (flags.ui.empty() ? ServeDefaultPage(server) : server.ServePage(Address::Parse(flags.ui))) + '\n');
  WriteFile(flags.data_dir / "address", server.ListeningOn().ToString() + '\n');
  // The folder's lock shows that an earlier server of this name is dead.
  server.Serve({.database_url = postgres.Url(),
                .name = "dev",
                .address = AdvertisedAddress(flags, server),
                .worker_lease = Seconds(flags.worker_lease),
                .has_metrics = has_metrics,
                .revive_database = [&] { postgres.EnsureRunning(); }});
}

void RunStart(Flags& flags) {
  ListenOptions listening = ListenOptionsOf(flags);
  const Result<const Grant*> own = listening.access.Identify("Bearer " + listening.credentials.token);
  if (!own || !(*own)->Check(Right::kAdmin, kEverywhere)) {
    throw CLI::ValidationError(
        "--tokens",
        R"(servers call each other, so give this one a --token-file whose token has the rights {"*": "admin"})");
  }
  CatchStopSignals();
  Server server(std::move(listening));
  if (AsksForPage(flags)) server.ServePage(Address::Parse(flags.ui));
  const std::string address = AdvertisedAddress(flags, server);
  server.Serve({.database_url = flags.database,
                .name = Address::Parse(address).IsLoopback() ? HostName() + '/' + address : address,
                .address = address,
                .offers = {std::ranges::contains(flags.services, "history"),
                           std::ranges::contains(flags.services, "matching")},
                .shard_count = flags.shards,
                .shard_lease = Seconds(flags.shard_lease),
                .worker_lease = Seconds(flags.worker_lease),
                .has_metrics = flags.metrics.Start()});
}

void AddServingFlags(CLI::App& command, Flags& flags) {
  command
      .add_option("--listen", flags.listen,
                  "Where clients, workers and other servers connect; port 0 takes a free one")
      ->type_name("HOST:PORT")
      ->check(AddressValidator())
      ->capture_default_str();
  command
      .add_option("--worker-lease", flags.worker_lease, "Seconds of silence after which a worker is given up")
      ->check(CLI::Range(1.0, 3600.0))
      ->capture_default_str();
  command
      .add_option("--max-calls", flags.max_calls,
                  "Calls in hand at once, past which more are told to come back")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  command
      .add_option("--ui", flags.ui,
                  "Where to serve the web page, or off (default: 127.0.0.1:7480 or a free port with dev, and "
                  "off with start)")
      ->type_name("HOST:PORT")
      ->check([](std::string text) {
        return absl::AsciiStrToLower(text) == "off" ? "" : AddressValidator()(text);
      });
  flags.metrics.AddFlags(command);
  AddCredentialFlags(command, flags.credentials);
  command
      .add_option("--tokens", flags.tokens,
                  "Require a bearer token from this file, which gives each its rights")
      ->type_name("FILE")
      ->group("Credentials");
  command
      .add_flag("--require-client-certs", flags.require_certificates,
                "Require a certificate that --tls-ca signed")
      ->group("Credentials");
  command
      .add_flag("--allow-unauthenticated", flags.allow_unauthenticated,
                "Serve other accounts, and listen beyond loopback, without TLS and credentials")
      ->group("Credentials");
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("The Swarmflow server: workflow history in PostgreSQL, and task queues for workers.",
               "swarmflow-server");
  app.require_subcommand(1);
  CLI::App* dev = app.add_subcommand("dev", "Run every service, with a private PostgreSQL");
  CLI::App* migrate = app.add_subcommand("migrate", "Create or upgrade the tables in your PostgreSQL");
  CLI::App* start = app.add_subcommand("start", "Run on your PostgreSQL");

  dev->add_option("--data-dir", flags.data_dir, "Where the database lives")->type_name("DIR")->required();
  for (CLI::App* command : {migrate, start}) {
    command->add_option("--db", flags.database, "postgresql://USER@HOST:PORT/DATABASE")
        ->type_name("URL")
        ->envname("SWARMFLOW_DB")
        ->required();
    command->add_option("--shards", flags.shards, "How many the database has; a new one gets 64 by default")
        ->check(CLI::Range(1, kMaxShardCount));
  }
  for (CLI::App* command : {dev, start}) AddServingFlags(*command, flags);
  start->add_option("--services", flags.services, "The services to run")
      ->delimiter(',')
      ->check(CLI::IsMember({"history", "matching"}));
  start->add_option("--advertise", flags.advertise, "Where other servers reach this one, if not at --listen")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  start
      ->add_option("--shard-lease", flags.shard_lease,
                   "Seconds after which others take this server's shards if it is silent")
      ->check(CLI::Range(1.0, 3600.0))
      ->capture_default_str();

  dev->callback([&] { RunDev(flags); });
  migrate->callback([&] { RunMigrate(flags.database, flags.shards); });
  start->callback([&] { RunStart(flags); });
  return RunCommandLine(app, argc, argv);
}

}  // namespace
}  // namespace swarmflow::server

int main(int argc, char** argv) {
  // A batch frees thousands of small messages at once, and glibc's fast bins would be merged again and again.
  mallopt(M_MXFAST, 0);
  return swarmflow::server::Main(argc, argv);
}
