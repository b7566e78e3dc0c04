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

template <class Row>
pb::DescribeTaskQueueResponse::Backlog BacklogIn(const Row& row) {
  pb::DescribeTaskQueueResponse::Backlog backlog;
  backlog.set_tasks(row["tasks"].template as<std::uint64_t>());
  backlog.set_oldest_time_ms(row["since_ms"].template as<std::int64_t>());
  return backlog;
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

void PostgresCatalog::ReadQueues(std::string space, std::string task_queue, Callback<StoredQueues> done) {
  Fetch(thread_, std::move(done),
        [space = std::move(space), task_queue = std::move(task_queue)](Connection& connection) {
          const std::string_view which =
              task_queue.empty() ? "namespace = $1 AND $2 = ''" : "namespace = $1 AND task_queue = $2";
          const pqxx::params parameters(space, task_queue);
          StoredQueues queues;
          for (const auto& row : connection.Execute(std::format(R"sql(
           SELECT task_queue, workflow, type, build_id, sum(tasks) AS tasks, min(since_ms) AS since_ms
           FROM swarmflow.backlog WHERE {} GROUP BY 1, 2, 3, 4)sql",
                                                                which),
                                                    parameters)) {
            queues.parked[{{space, row[0].as<std::string>(), row[1].as<bool>()},
                           row[2].as<std::string>(),
                           row[3].as<std::string>()}] = BacklogIn(row);
          }
          for (const auto& row : connection.Execute(std::format(R"sql(
           SELECT task_queue, build_id, count(*) FROM swarmflow.runs
           WHERE {} AND build_id IS NOT NULL AND status = 0 GROUP BY 1, 2)sql",
                                                                which),
                                                    parameters)) {
            queues.pinned[{row[0].as<std::string>(), row[1].as<std::string>()}] = row[2].as<std::int64_t>();
          }
          return queues;
        });
}

void PostgresCatalog::ReadParked(std::vector<int> shards, int count, Callback<Backlogs> done) {
  Fetch(thread_, std::move(done), [shards = std::move(shards), count](Connection& connection) {
    Backlogs backlogs;
    for (const auto& row : connection.Execute(R"sql(
           SELECT namespace, task_queue, workflow, sum(tasks) AS tasks, min(since_ms) AS since_ms FROM swarmflow.backlog
           WHERE shard = ANY ($1) GROUP BY 1, 2, 3 ORDER BY 4 DESC LIMIT $2)sql",
                                              pqxx::params(shards, count))) {
      backlogs[{row[0].as<std::string>(), row[1].as<std::string>(), row[2].as<bool>()}] = BacklogIn(row);
    }
    return backlogs;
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
    connection.Execute("DELETE FROM swarmflow.bulk_operations WHERE close_ms BETWEEN 1 AND $1",
                       pqxx::params(ToMillis(WallClock() - kBulkOperationRetention)));
    return std::move(done);
  });
}

matching::Stored PostgresSessions::ReadAll(Connection& connection) const {
  const pqxx::params shards(lease_.shards);
  return {history::ParseColumn<pb::Registration>(connection.Execute(
              "SELECT registration FROM swarmflow.sessions WHERE shard = ANY ($1)", shards)),
          history::ParseColumn<pb::TaskQueueSettings>(connection.Execute(
              "SELECT settings FROM swarmflow.task_queues WHERE shard = ANY ($1)", shards))};
}

void PostgresSessions::SaveSettings(pb::TaskQueueSettings settings, Callback<> done) {
  thread_.Submit([lease = lease_, settings = std::move(settings),
                  done = std::move(done)](Connection& connection) mutable {
    const std::string& space = settings.namespace_();
    const std::string& name = settings.task_queue();
    if (matching::IsDefault(settings)) {
      WriteFenced(connection,
                  "DELETE FROM swarmflow.task_queues USING fence WHERE namespace = $2 AND name = $3",
                  pqxx::params(lease.epoch, space, name));
    } else {
      const std::string bytes = settings.SerializeAsString();
      WriteFenced(connection, R"sql(
        INSERT INTO swarmflow.task_queues SELECT $2, $3, $4, $5 FROM fence
        ON CONFLICT (namespace, name) DO UPDATE SET settings = excluded.settings)sql",
                  pqxx::params(lease.epoch, space, name, ShardOf(space, name, lease.shard_count),
                               pqxx::binary_cast(bytes)));
    }
    return std::move(done);
  });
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
