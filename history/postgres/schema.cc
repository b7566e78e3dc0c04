#include "history/postgres/schema.h"

#include <pqxx/pqxx>

#include "migrations/migrations.h"

namespace swarmflow::history {
namespace {

int LatestVersion() { return static_cast<int>(Migrations().size()); }

// Throws if it is newer than ours.
int SchemaVersion(pqxx::transaction_base& transaction) {
  if (!transaction.query_value<bool>("SELECT to_regclass('swarmflow.migrations') IS NOT NULL")) return 0;
  const int version =
      transaction.query_value<int>("SELECT coalesce(max(version), 0) FROM swarmflow.migrations");
  if (version > LatestVersion()) {
    throw SchemaError(
        std::format("the database is at schema version {}, and this server knows only up to {}; "
                    "run a newer server",
                    version, LatestVersion()));
  }
  return version;
}

}  // namespace

int Migrate(Connection& connection) {
  pqxx::work transaction(connection.Raw());
  if (const auto encoding = transaction.query_value<std::string>("SHOW server_encoding");
      encoding != "UTF8") {
    throw SchemaError(std::format("the database's encoding is {}; create it with ENCODING 'UTF8'", encoding));
  }
  transaction.exec("SELECT pg_advisory_xact_lock(hashtext('swarmflow.migrations'))");
  transaction.exec(R"sql(
    CREATE SCHEMA IF NOT EXISTS swarmflow;
    CREATE TABLE IF NOT EXISTS swarmflow.migrations (
      version integer PRIMARY KEY,
      applied_at timestamptz NOT NULL DEFAULT now()))sql");
  const int before = SchemaVersion(transaction);
  for (int version = before + 1; version <= LatestVersion(); ++version) {
    transaction.exec(Migrations()[version - 1]);
    transaction.exec("INSERT INTO swarmflow.migrations (version) VALUES ($1)", pqxx::params(version));
  }
  transaction.commit();
  return LatestVersion() - before;
}

void CheckSchema(Connection& connection) {
  pqxx::nontransaction transaction(connection.Raw());
  if (const int version = SchemaVersion(transaction); version < LatestVersion()) {
    throw SchemaError(
        std::format("the database is at schema version {}, and this server needs {}; run "
                    "`swarmflow-server migrate --db URL` first",
                    version, LatestVersion()));
  }
}

}  // namespace swarmflow::history
