#include <set>

#include "common/command_line.h"
#include "common/log.h"
#include "common/stop_signal.h"
#include "history/postgres/schema.h"
#include "server/private_postgres.h"
#include "server/server.h"

namespace swarmflow::server {
namespace {

struct Flags {
  std::string listen{kDefaultAddress};
  std::string advertise;
  std::string database;
  fs::path data_dir;
  std::vector<std::string> services{"history", "matching"};
  double shard_lease = 10;
  double worker_lease = 10;
};

Duration Seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

void RunMigrate(const std::string& url) {
  history::Connection connection = history::ConnectOrExplain(url);
  const int applied = history::Migrate(connection);
  Log().info("the schema is up to date; migrations applied: {}", applied);
}

void RunDev(const Flags& flags) {
  CatchStopSignals();
  Server server(Address::Parse(flags.listen));
  PrivatePostgres postgres(flags.data_dir);
  RunMigrate(postgres.Url());
  WriteFile(flags.data_dir / "address", server.ListeningOn().ToString() + '\n');
  // The folder's lock shows that an earlier server of this name is dead.
  server.Serve({.database_url = postgres.Url(),
                .name = "dev",
                .worker_lease = Seconds(flags.worker_lease),
                .revive_database = [&] { postgres.EnsureRunning(); }});
}

void RunStart(const Flags& flags) {
  if (std::set(flags.services.begin(), flags.services.end()).size() != 2) {
    throw CLI::ValidationError("--services", "history and matching run in one process; name both");
  }
  CatchStopSignals();
  Server server(Address::Parse(flags.listen));
  server.Serve(
      {.database_url = flags.database,
       .name = flags.advertise.empty() ? HostName() + '/' + server.ListeningOn().ToString() : flags.advertise,
       .shard_lease = Seconds(flags.shard_lease),
       .worker_lease = Seconds(flags.worker_lease)});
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
  }
  for (CLI::App* command : {dev, start}) {
    command
        ->add_option("--listen", flags.listen, "Where clients and workers connect; port 0 takes a free one")
        ->type_name("HOST:PORT")
        ->check(AddressValidator())
        ->capture_default_str();
    command
        ->add_option("--worker-lease", flags.worker_lease,
                     "Seconds of silence after which a worker is given up")
        ->check(CLI::Range(1.0, 3600.0))
        ->capture_default_str();
  }
  start->add_option("--services", flags.services, "The services to run")
      ->delimiter(',')
      ->check(CLI::IsMember({"history", "matching"}));
  start->add_option("--advertise", flags.advertise, "The address that others know this server by")
      ->type_name("HOST:PORT")
      ->check(AddressValidator());
  start
      ->add_option("--shard-lease", flags.shard_lease,
                   "Seconds after which a standby replaces this server if it is silent")
      ->check(CLI::Range(1.0, 3600.0))
      ->capture_default_str();

  dev->callback([&] { RunDev(flags); });
  migrate->callback([&] { RunMigrate(flags.database); });
  start->callback([&] { RunStart(flags); });
  return RunCommandLine(app, argc, argv);
}

}  // namespace
}  // namespace swarmflow::server

int main(int argc, char** argv) { return swarmflow::server::Main(argc, argv); }
