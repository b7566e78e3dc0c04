#include "history/postgres/schema.h"

#include <pqxx/pqxx>

#include <charconv>

#include "common/check.h"
#include "common/contracts/shards.h"
#include "migrations/migrations.h"

namespace swarmflow::history {
namespace {

// A migration that waits for a lock holds up every server behind it, so it gives way and tries again.
constexpr int kMigrationAttempts = 30;

int LatestVersion() { return static_cast<int>(Migrations().size()); }

int UsableFrom(int version) {
  constexpr std::string_view kHeading = "-- Usable from version ";
  if (version == 1) return 1;
  const std::string_view sql = Migrations()[version - 1];
  int oldest = 0;
  if (sql.starts_with(kHeading)) std::from_chars(sql.begin() + kHeading.size(), sql.end(), oldest);
  SWARMFLOW_CHECK(oldest >= 1 && oldest < version);
  return oldest;
}

// Returns the database's schema version. Throws if the schema is too new for this server.
int SchemaVersion(pqxx::transaction_base& transaction) {
  if (!transaction.query_value<bool>("SELECT to_regclass('swarmflow.migrations') IS NOT NULL")) return 0;
  const auto [version, usable_from] = transaction.query1<int, int>(
      "SELECT coalesce(max(version), 0), coalesce(max(usable_from), 0) FROM swarmflow.migrations");
  if (usable_from > LatestVersion()) {
    throw SchemaError(
        std::format("the database is at schema version {}, and this server knows only up to {}; "
                    "run a server that knows version {} or later",
                    version, LatestVersion(), usable_from));
  }
  return version;
}

void CheckShardCount(pqxx::transaction_base& transaction, std::optional<int> expected) {
  const int count =
      transaction.query_value<int>("SELECT count(*) FROM swarmflow.shards WHERE service = 'history'");
  if (expected.value_or(count) == count) return;
  throw SchemaError(
      std::format("the database has {} shards, and --shards asks for {}; the count is fixed when a "
                  "database is first migrated, so leave the flag out or use a new database",
                  count, *expected));
}

int MigrateOnce(Connection& connection, std::optional<int> shard_count) {
  pqxx::work transaction(connection.Raw());
  if (const auto encoding = transaction.query_value<std::string>("SHOW server_encoding");
      encoding != "UTF8") {
    throw SchemaError(std::format("the database's encoding is {}; create it with ENCODING 'UTF8'", encoding));
  }
  transaction.exec("SELECT pg_advisory_xact_lock(hashtext('swarmflow.migrations'))");
  transaction.exec(R"sql(
    SET LOCAL lock_timeout = '500ms';
    SET LOCAL enable_seqscan = on;
    CREATE SCHEMA IF NOT EXISTS swarmflow;
    CREATE TABLE IF NOT EXISTS swarmflow.migrations (
      version integer PRIMARY KEY,
      usable_from integer NOT NULL,
      applied_at timestamptz NOT NULL DEFAULT now()))sql");
  const int before = SchemaVersion(transaction);
  for (int version = before + 1; version <= LatestVersion(); ++version) {
    transaction.exec(Migrations()[version - 1]);
    transaction.exec("INSERT INTO swarmflow.migrations (version, usable_from) VALUES ($1, $2)",
                     pqxx::params(version, UsableFrom(version)));
  }
  if (before == 0) {
    transaction.exec(R"sql(
      INSERT INTO swarmflow.shards (service, id)
      SELECT service, id FROM unnest(ARRAY['history', 'matching']) service, generate_series(0, $1::integer - 1) id)sql",
                     pqxx::params(shard_count.value_or(kDefaultShardCount)));
  }
  CheckShardCount(transaction, shard_count);
  transaction.commit();
  return std::max(LatestVersion() - before, 0);
}

}  // namespace

int Migrate(Connection& connection, std::optional<int> shard_count) {
  for (int attempt = 1;; ++attempt) {
    try {
      return MigrateOnce(connection, shard_count);
    } catch (const pqxx::sql_error& error) {
      const bool gave_way = error.sqlstate() == "55P03" || error.sqlstate() == "40P01";
      if (!gave_way || attempt == kMigrationAttempts) throw;
    }
  }
}

void CheckSchema(Connection& connection, std::optional<int> shard_count) {
  pqxx::nontransaction transaction(connection.Raw());
  if (const int version = SchemaVersion(transaction); version < LatestVersion()) {
    throw SchemaError(
        std::format("the database is at schema version {}, and this server needs {}; run "
                    "`swarmflow-server migrate --db URL` first",
                    version, LatestVersion()));
  }
  CheckShardCount(transaction, shard_count);
}

}  // namespace swarmflow::history
