#include "server/cluster/membership.h"

#include <pqxx/pqxx>

#include "common/log.h"
#include "common/random.h"
#include "history/postgres/commit.h"

namespace swarmflow::server {
namespace {

// A server that dies within this many leases of its start may be one life of a flapping one.
constexpr int kLeasesInShortLife = 6;

std::int64_t RandomKey() { return static_cast<std::int64_t>(SystemRandom() >> 1); }

// Removes the other servers for which `condition` holds, and notes those that had a short life. $1 is this
// server's instance, and $2 its lease.
std::string RemovalOf(std::string_view condition, bool may_wait) {
  return std::format(R"sql(
    WITH gone AS (
      DELETE FROM swarmflow.servers WHERE instance IN (
        SELECT instance FROM swarmflow.servers WHERE instance <> $1 AND ({}) FOR UPDATE {})
      RETURNING instance, name, lease_until < now() AS expired, least(now(), lease_until) - started_at AS lived),
    noted AS (
      INSERT INTO swarmflow.lost_servers (instance, lived)
      SELECT instance, lived FROM gone WHERE lived < {} * $2::bigint * interval '1 millisecond' ON CONFLICT DO NOTHING)
    SELECT name, expired FROM gone)sql",
                     condition, may_wait ? "" : "SKIP LOCKED", kLeasesInShortLife);
}

}  // namespace

Membership::Membership(Member self, Duration lease)
    : self_(std::move(self)), lease_(lease), instance_(RandomKey()) {}

bool Membership::Join(history::Connection& connection) {
  // This waits for, or fences off, any statement of ours whose outcome we never learned.
  Leave(connection);
  connection.Execute(
      RemovalOf("name = $3 AND ($4 OR lease_until < now())", /*may_wait=*/true),
      pqxx::params(instance_, lease_.count(), self_.name, !std::exchange(joined_before_, true)));
  RemoveLost(connection);  // The life before this one may have ended a moment ago.
  // If this process was given up, it had only lost its connection.
  connection.Execute(
      "DELETE FROM swarmflow.lost_servers WHERE instance = $1 OR lost_at < now() - interval '10 minutes'",
      pqxx::params(instance_));
  // Each connection has a key of its own, since PostgreSQL may not yet know that the one before is dead.
  const std::int64_t lock_key = RandomKey();
  connection.Execute("SELECT pg_advisory_lock($1::bigint)", pqxx::params(lock_key));
  // A flapping server may come back under any name. So after two short lives, every new server must outlive
  // them.
  return connection
             .Execute(
                 R"sql(
    INSERT INTO swarmflow.servers (instance, name, address, version, history, matching, started_at, lease_until, lock_key, probation_until)
    SELECT $1, $2, $3, $4, $5, $6, started, now() + $8 * interval '1 millisecond', $9,
           (SELECT started + 2 * max(lived) FROM swarmflow.lost_servers HAVING count(*) >= 2)
    FROM to_timestamp($7::bigint / 1000.0) AS started ON CONFLICT DO NOTHING)sql",
                 pqxx::params(instance_, self_.name, self_.address, self_.version, self_.offers[kHistory],
                              self_.offers[kMatching], ToMillis(self_.started_at), lease_.count(), lock_key))
             .affected_rows() == 1;
}

void Membership::Renew(history::Connection& connection) const {
  const pqxx::result renewed = connection.Execute(
      "UPDATE swarmflow.servers SET lease_until = now() + $2 * interval '1 millisecond' WHERE instance = $1",
      pqxx::params(instance_, lease_.count()));
  if (renewed.affected_rows() == 0) throw history::ShardsLost();
}

void Membership::Leave(history::Connection& connection) const {
  connection.Execute("DELETE FROM swarmflow.servers WHERE instance = $1", pqxx::params(instance_));
}

void Membership::RemoveLost(history::Connection& connection) const {
  for (const auto& row : connection.Execute(
           RemovalOf("lease_until < now() OR pg_try_advisory_xact_lock_shared(lock_key)", /*may_wait=*/false),
           pqxx::params(instance_, lease_.count()))) {
    Log({{"server", row[0].as<std::string>()}})
        .warn("server {} is given up: {}", row[0].view(),
              row[1].as<bool>() ? "its lease has run out" : "its connection to the database has closed");
  }
}

ClusterView Membership::ReadView(history::Connection& connection) const {
  RemoveLost(connection);
  ClusterView view;
  for (const auto& row : connection.Execute(R"sql(
         SELECT name, address, version, (extract(epoch FROM started_at) * 1000)::bigint, history, matching,
                service, epoch, ARRAY(SELECT id FROM swarmflow.shards s WHERE s.epoch = t.epoch ORDER BY id),
                (SELECT count(*) FROM swarmflow.shards WHERE service = 'history'),
                (SELECT max(version) FROM swarmflow.migrations),
                -- All servers must agree on each shard's owner, and one without a lock key knows of no probation.
                coalesce(probation_until > now(), false) AND bool_and(lock_key IS NOT NULL) OVER ()
         FROM swarmflow.servers LEFT JOIN swarmflow.tenures t USING (instance) ORDER BY name COLLATE "C")sql",
                                            {})) {
    view.shard_count = row[9].as<int>();
    view.schema_version = row[10].as<int>();
    if (view.members.empty() || view.members.back().name != row[0].view()) {
      view.members.push_back({.name = row[0].as<std::string>(),
                              .address = row[1].as<std::string>(),
                              .version = row[2].as<std::string>(),
                              .started_at = FromMillis(row[3].as<std::int64_t>()),
                              .offers = {row[4].as<bool>(), row[5].as<bool>()},
                              .on_probation = row[11].as<bool>()});
    }
    for (const Role role : kRoles) {
      if (row[6].is_null() || row[6].view() != kRoleNames[role]) continue;
      view.members.back().shard_leases[role] = {row[7].as<std::int64_t>(), row[8].as<std::vector<int>>(),
                                                view.shard_count};
    }
  }
  return view;
}

ShardLease Membership::Take(history::Connection& connection, Role role, const std::vector<int>& shards,
                            int shard_count) const {
  connection.Execute("DELETE FROM swarmflow.tenures WHERE instance = $1 AND service = $2",
                     pqxx::params(instance_, kRoleNames[role]));
  ShardLease lease{.shard_count = shard_count};
  if (shards.empty()) return lease;
  for (const auto& row : connection.Execute(R"sql(
         WITH begun AS (INSERT INTO swarmflow.tenures (instance, service) VALUES ($1, $2) RETURNING epoch)
         UPDATE swarmflow.shards s SET epoch = begun.epoch FROM begun
         WHERE service = $2 AND id IN (
           SELECT id FROM swarmflow.shards WHERE service = $2 AND id = ANY ($3) AND epoch IS NULL FOR UPDATE SKIP LOCKED)
         RETURNING id, s.epoch)sql",
                                            pqxx::params(instance_, kRoleNames[role], shards))) {
    lease.shards.push_back(row[0].as<int>());
    lease.epoch = row[1].as<std::int64_t>();
  }
  std::ranges::sort(lease.shards);
  return lease;
}

}  // namespace swarmflow::server
