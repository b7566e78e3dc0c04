#include "history/postgres/shards.h"

#include <pqxx/pqxx>

namespace swarmflow::history {
namespace {

void ExtendLease(Connection& connection, const std::string& server, Duration lease) {
  connection.Execute(R"sql(
    INSERT INTO swarmflow.servers VALUES ($1, now() + $2 * interval '1 millisecond')
    ON CONFLICT (name) DO UPDATE SET lease_until = excluded.lease_until)sql",
                     pqxx::params(server, lease.count()));
}

Epochs EpochsIn(const pqxx::result& rows) {
  Epochs epochs;
  for (const auto& row : rows) epochs.push_back(row[0].as<std::int64_t>());
  return epochs;
}

}  // namespace

int ShardOf(const WorkflowKey& key, std::size_t shard_count) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char byte : key.space + '\0' + key.id)
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return static_cast<int>((hash ^ (hash >> 32)) % shard_count);
}

std::optional<Epochs> TakeShards(Connection& connection, const std::string& server, Duration lease) {
  // Of two servers that do this at once, both may succeed. The later has the higher epochs, and wins.
  Epochs epochs = EpochsIn(connection.Execute(R"sql(
    WITH taken AS (
      UPDATE swarmflow.shards SET epoch = epoch + 1, owner = $1
      WHERE id IN (SELECT id FROM swarmflow.shards ORDER BY id FOR UPDATE)
        AND NOT EXISTS (SELECT FROM swarmflow.shards JOIN swarmflow.servers ON name = owner
                        WHERE name <> $1 AND lease_until > now())
      RETURNING id, epoch),
    leased AS (
      INSERT INTO swarmflow.servers SELECT $1, now() + $2 * interval '1 millisecond' WHERE EXISTS (SELECT FROM taken)
      ON CONFLICT (name) DO UPDATE SET lease_until = excluded.lease_until)
    SELECT epoch FROM taken ORDER BY id)sql",
                                              pqxx::params(server, lease.count())));
  if (epochs.empty()) return std::nullopt;
  return epochs;
}

bool RenewLease(Connection& connection, const std::string& server, Duration lease, const Epochs& epochs) {
  ExtendLease(connection, server, lease);
  return EpochsIn(connection.Execute("SELECT epoch FROM swarmflow.shards ORDER BY id", {})) == epochs;
}

void EndLease(Connection& connection, const std::string& server) {
  connection.Execute("DELETE FROM swarmflow.servers WHERE name = $1", pqxx::params(server));
}

}  // namespace swarmflow::history
