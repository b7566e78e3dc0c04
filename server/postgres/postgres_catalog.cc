#include "server/postgres/postgres_catalog.h"

#include "common/contracts/limits.h"
#include "history/postgres/commit.h"
#include "history/postgres/fields.h"

namespace swarmflow::server {
namespace {

using history::Connection;
using history::Fetch;

// Runs `write`, which has `fence` in its FROM clause, and the epoch as its first parameter.
void WriteFenced(Connection& connection, std::string_view write, const pqxx::params& parameters) {
  const std::string statement =
      std::format("WITH fence AS ({}), write AS ({}) SELECT FROM fence", history::kFence, write);
  if (connection.Execute(statement, parameters).empty()) throw history::ShardsLost();
}

PostgresCatalog::Backlogs ReadBacklogs(Connection& connection, std::string_view condition, int count,
                                       const pqxx::params& parameters) {
  PostgresCatalog::Backlogs backlogs;
  for (const auto& row : connection.Execute(std::format(R"sql(
         SELECT namespace, task_queue, workflow, sum(tasks), min(since_ms) FROM swarmflow.backlog WHERE {}
         GROUP BY 1, 2, 3 ORDER BY 4 DESC LIMIT {})sql",
                                                        condition, count),
                                            parameters)) {
    auto& backlog = backlogs[{row[0].as<std::string>(), row[1].as<std::string>(), row[2].as<bool>()}];
    backlog.set_tasks(row[3].as<std::uint64_t>());
    backlog.set_oldest_time_ms(row[4].as<std::int64_t>());
  }
  return backlogs;
}

}  // namespace

void PostgresCatalog::ReadNamespaces(Callback<Namespaces> done) {
  Fetch(thread_, std::move(done), [](Connection& connection) {
    Namespaces namespaces;
    for (const auto& row : connection.Execute("SELECT name, retention_ms FROM swarmflow.namespaces", {})) {
      pb::Namespace& settings = namespaces[row[0].as<std::string>()];
      settings.set_name(row[0].view());
      settings.set_retention_ms(row[1].as<std::int64_t>());
    }
    return namespaces;
  });
}

void PostgresCatalog::SaveNamespace(pb::Namespace settings, bool replace, Callback<> done) {
  thread_.Submit(
      [settings = std::move(settings), replace, done = std::move(done)](Connection& connection) mutable {
        connection.Execute(R"sql(
      INSERT INTO swarmflow.namespaces VALUES ($1, $2)
      ON CONFLICT (name) DO UPDATE SET retention_ms = excluded.retention_ms WHERE $3)sql",
                           pqxx::params(settings.name(), settings.retention_ms(), replace));
        return std::move(done);
      });
}

void PostgresCatalog::CountParked(std::string space, std::string task_queue,
                                  Callback<pb::DescribeTaskQueueResponse> done) {
  Fetch(thread_, std::move(done),
        [space = std::move(space), task_queue = std::move(task_queue)](Connection& connection) {
          Backlogs found = ReadBacklogs(connection, "namespace = $1 AND task_queue = $2", 2,
                                        pqxx::params(space, task_queue));
          pb::DescribeTaskQueueResponse parked;
          *parked.mutable_workflows() = found[{space, task_queue, true}];
          *parked.mutable_activities() = found[{space, task_queue, false}];
          return parked;
        });
}

void PostgresCatalog::ReadParked(std::vector<int> shards, int count, Callback<Backlogs> done) {
  Fetch(thread_, std::move(done), [shards = std::move(shards), count](Connection& connection) {
    return ReadBacklogs(connection, "shard = ANY ($1)", count, pqxx::params(shards));
  });
}

void PostgresCatalog::ForgetOldRequests(Callback<> done) {
  thread_.Submit([done = std::move(done)](Connection& connection) mutable {
    // A message that is still stored may be delivered again, however long the outage was.
    connection.Execute(R"sql(
      DELETE FROM swarmflow.requests WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM swarmflow.requests WHERE made_at < now() - $1 * interval '1 hour'
          AND NOT EXISTS (SELECT FROM swarmflow.messages WHERE id = request_id)
        LIMIT 20000 FOR UPDATE SKIP LOCKED)))sql",
                       pqxx::params(kRequestIdRetention.count()));
    return std::move(done);
  });
}

std::vector<pb::Registration> PostgresSessions::ReadAll(Connection& connection) const {
  return history::ParseColumn<pb::Registration>(connection.Execute(
      "SELECT registration FROM swarmflow.sessions WHERE shard = ANY ($1)", pqxx::params(lease_.shards)));
}

void PostgresSessions::Save(pb::Registration registration, Callback<> done) {
  const int shard = ShardOf(registration.namespace_(), registration.task_queue(), lease_.shard_count);
  thread_.Submit([epoch = lease_.epoch, shard, registration = std::move(registration),
                  done = std::move(done)](Connection& connection) mutable {
    const std::string bytes = registration.SerializeAsString();
    WriteFenced(connection,
                "INSERT INTO swarmflow.sessions SELECT $2, $3, $4 FROM fence ON CONFLICT DO NOTHING",
                pqxx::params(epoch, static_cast<std::int64_t>(registration.session()), shard,
                             pqxx::binary_cast(bytes)));
    return std::move(done);
  });
}

void PostgresSessions::Delete(SessionId session) {
  thread_.Submit([lease = lease_, session](Connection& connection) -> Callback<> {
    WriteFenced(connection, "DELETE FROM swarmflow.sessions USING fence WHERE id = $2 AND shard = ANY ($3)",
                pqxx::params(lease.epoch, static_cast<std::int64_t>(session), lease.shards));
    return [] {};
  });
}

}  // namespace swarmflow::server
