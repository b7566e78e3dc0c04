#include "server/cluster/membership.h"

#include <pqxx/pqxx>

#include "common/log.h"
#include "common/random.h"
#include "history/postgres/commit.h"

namespace swarmflow::server {

Membership::Membership(Member self, Duration lease)
    : self_(std::move(self)), lease_(lease), instance_(static_cast<std::int64_t>(SystemRandom() >> 1)) {}

bool Membership::Join(history::Connection& connection) {
  // This waits for, or fences off, any statement of ours whose outcome we never learned.
  connection.Execute(
      "DELETE FROM swarmflow.servers WHERE instance = $1 OR (name = $2 AND ($3 OR lease_until < now()))",
      pqxx::params(instance_, self_.name, !std::exchange(joined_before_, true)));
  return connection
             .Execute(
                 R"sql(
    INSERT INTO swarmflow.servers (instance, name, address, version, history, matching, started_at, lease_until)
    VALUES ($1, $2, $3, $4, $5, $6, to_timestamp($7::bigint / 1000.0), now() + $8 * interval '1 millisecond')
    ON CONFLICT DO NOTHING)sql",
                 pqxx::params(instance_, self_.name, self_.address, self_.version, self_.offers[kHistory],
                              self_.offers[kMatching], ToMillis(self_.started_at), lease_.count()))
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

ClusterView Membership::ReadView(history::Connection& connection) {
  for (const auto& row : connection.Execute(R"sql(
         DELETE FROM swarmflow.servers WHERE instance IN (
           SELECT instance FROM swarmflow.servers WHERE lease_until < now() FOR UPDATE SKIP LOCKED)
         RETURNING name)sql",
                                            {})) {
    Log({{"server", row[0].as<std::string>()}}).warn("the lease of server {} has run out", row[0].view());
  }
  ClusterView view;
  for (const auto& row : connection.Execute(R"sql(
         SELECT name, address, version, (extract(epoch FROM started_at) * 1000)::bigint, history, matching,
                service, epoch, ARRAY(SELECT id FROM swarmflow.shards s WHERE s.epoch = t.epoch ORDER BY id),
                (SELECT count(*) FROM swarmflow.shards WHERE service = 'history'),
                (SELECT max(version) FROM swarmflow.migrations)
         FROM swarmflow.servers LEFT JOIN swarmflow.tenures t USING (instance) ORDER BY name COLLATE "C")sql",
                                            {})) {
    view.shard_count = row[9].as<int>();
    view.schema_version = row[10].as<int>();
    if (view.members.empty() || view.members.back().name != row[0].view()) {
      view.members.push_back({.name = row[0].as<std::string>(),
                              .address = row[1].as<std::string>(),
                              .version = row[2].as<std::string>(),
                              .started_at = FromMillis(row[3].as<std::int64_t>()),
                              .offers = {row[4].as<bool>(), row[5].as<bool>()}});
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
