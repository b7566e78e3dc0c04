#include "history/postgres/store.h"

#include <pqxx/pqxx>

#include "common/contracts/limits.h"
#include "history/postgres/commit.h"
#include "history/postgres/fields.h"
#include "history/postgres/list.h"

namespace swarmflow::history {
namespace {

std::optional<Run> FindRun(Connection& connection, const RunFilter& filter) {
  const pqxx::result rows =
      connection.Execute(R"sql(
    SELECT run_id, generation, wake_ms IS DISTINCT FROM 0 FROM swarmflow.runs
    WHERE namespace = $1 AND workflow_id = $2 AND $3 IN ('', run_id::text) AND $4 IN ('', chain_id::text)
    ORDER BY generation DESC LIMIT 1)sql",
                         pqxx::params(filter.key.space, filter.key.id, filter.run_id, filter.chain_id));
  if (rows.empty()) return std::nullopt;
  return Run{.key = filter.key,
             .run_id = rows[0][0].as<std::string>(),
             .generation = rows[0][1].as<std::int64_t>(),
             .parked = rows[0][2].as<bool>()};
}

pb::GetHistoryResponse ReadPage(Connection& connection, const std::string& run_id,
                                std::int64_t after_event_id) {
  constexpr int kMaxRows = 5000;
  const pqxx::result rows = connection.Execute(R"sql(
    SELECT events, before + length(events) >= $3 AS last FROM (
      SELECT last_event_id, events, sum(length(events)) OVER (ORDER BY last_event_id) - length(events) AS before
      FROM swarmflow.history WHERE run_id = $1 AND last_event_id > $2 ORDER BY last_event_id LIMIT $4) page
    WHERE before < $3 ORDER BY last_event_id)sql",
                                               pqxx::params(run_id, after_event_id, kBatchBytes, kMaxRows));
  pb::GetHistoryResponse page;
  page.set_run_id(run_id);
  page.set_more(rows.size() == kMaxRows || (!rows.empty() && rows.back()[1].as<bool>()));
  for (const auto& row : rows) {
    auto batch = ParseField<pb::EventBatch>(row[0]);
    for (pb::Event& event : *batch.mutable_events()) {
      if (event.id() > after_event_id) *page.add_events() = std::move(event);
    }
  }
  return page;
}

std::optional<Run> LoadRun(Connection& connection, const RunFilter& filter) {
  std::optional<Run> run = FindRun(connection, filter);
  if (!run) return std::nullopt;
  // Only the owner writes, and not during this job, so these statements see one state.
  for (bool more = true; more;) {
    const pb::GetHistoryResponse page = ReadPage(connection, run->run_id, run->last_event_id);
    for (const pb::Event& event : page.events()) Apply(*run, event);
    more = page.more();
  }
  run->parked = run->parked && run->HasTasks();
  if (!run->Open()) return run;
  for (const auto& row : connection.Execute("SELECT seq, attempt FROM swarmflow.attempts WHERE run_id = $1",
                                            pqxx::params(run->run_id))) {
    ApplyAttempt(*run, row[0].as<Seq>(), ParseField<pb::Attempt>(row[1]));
  }
  return run;
}

std::vector<WorkflowKey> KeysIn(const pqxx::result& rows) {
  std::vector<WorkflowKey> keys;
  for (const auto& row : rows) keys.push_back({row[0].as<std::string>(), row[1].as<std::string>()});
  return keys;
}

}  // namespace

void PostgresStore::Commit(Batch batch, Callback<> done) {
  writes_.Submit(
      [lease = lease_, batch = std::move(batch), done = std::move(done)](Connection& connection) mutable {
        if (!WriteBatch(connection, *lease, batch)) throw ShardsLost();
        return std::move(done);
      });
}

void PostgresStore::Load(RunFilter filter, Callback<std::optional<Run>> done) {
  Fetch(writes_, std::move(done),
        [filter = std::move(filter)](Connection& connection) { return LoadRun(connection, filter); });
}

void PostgresStore::FindRequest(RequestKey key, Callback<std::optional<pb::Answer>> done) {
  Fetch(writes_, std::move(done), [key = std::move(key)](Connection& connection) {
    const pqxx::result rows = connection.Execute(
        "SELECT answer FROM swarmflow.requests WHERE namespace = $1 AND workflow_id = $2 AND request_id = $3",
        pqxx::params(key.workflow.space, key.workflow.id, key.id));
    return rows.empty() ? std::nullopt : std::optional(ParseField<pb::Answer>(rows[0][0]));
  });
}

void PostgresStore::LoadMessages(Callback<std::vector<pb::Message>> done) {
  Fetch(writes_, std::move(done), [lease = lease_](Connection& connection) {
    return ParseColumn<pb::Message>(
        connection.Execute("SELECT message FROM swarmflow.messages WHERE shard = ANY ($1) ORDER BY position",
                           pqxx::params(lease->shards)));
  });
}

void PostgresStore::LoadSchedules(Callback<std::vector<pb::Schedule>> done) {
  Fetch(writes_, std::move(done), [lease = lease_](Connection& connection) {
    return ParseColumn<pb::Schedule>(connection.Execute(
        "SELECT schedule FROM swarmflow.schedules WHERE shard = ANY ($1)", pqxx::params(lease->shards)));
  });
}

void PostgresStore::FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) {
  Fetch(writes_, std::move(done), [lease = lease_, from, to](Connection& connection) {
    return KeysIn(connection.Execute(R"sql(
      SELECT namespace, workflow_id FROM swarmflow.runs WHERE wake_ms BETWEEN $1 AND $2 AND shard = ANY ($3)
      ORDER BY wake_ms)sql",
                                     pqxx::params(ToMillis(from), ToMillis(to), lease->shards)));
  });
}

void PostgresStore::FindParked(QueueKey queue, std::uint32_t count, Callback<std::vector<WorkflowKey>> done) {
  Fetch(writes_, std::move(done), [lease = lease_, queue = std::move(queue), count](Connection& connection) {
    return KeysIn(
        connection.Execute(R"sql(
      SELECT namespace, workflow_id FROM swarmflow.backlog
      WHERE namespace = $1 AND task_queue = $2 AND workflow = $3 AND shard = ANY ($4) ORDER BY since_ms LIMIT $5)sql",
                           pqxx::params(queue.space, queue.name, queue.workflow, lease->shards, count)));
  });
}

void PostgresStore::ReadHistory(RunFilter filter, std::int64_t after_event_id,
                                Callback<std::optional<pb::GetHistoryResponse>> done) {
  Fetch(reads_, std::move(done), [filter = std::move(filter), after_event_id](Connection& connection) {
    return FindRun(connection, filter).transform([&](const Run& run) {
      return ReadPage(connection, run.run_id, after_event_id);
    });
  });
}

void PostgresStore::List(std::string space, pb::ListFilter filter, std::optional<ListPosition> before,
                         std::uint32_t count, Callback<std::vector<pb::RunSummary>> done) {
  Fetch(reads_, std::move(done),
        [space = std::move(space), filter = std::move(filter), before = std::move(before),
         count](Connection& connection) { return ListRuns(connection, space, filter, before, count); });
}

void PostgresStore::Count(std::string space, pb::ListFilter filter, Callback<std::int64_t> done) {
  Fetch(reads_, std::move(done),
        [space = std::move(space), filter = std::move(filter)](Connection& connection) {
          return CountRuns(connection, space, filter);
        });
}

void PostgresStore::FindClosed(std::string space, TimePoint before, std::uint32_t count,
                               Callback<std::vector<RunFilter>> done) {
  Fetch(reads_, std::move(done),
        [lease = lease_, space = std::move(space), before, count](Connection& connection) {
          std::vector<RunFilter> runs;
          for (const auto& row :
               connection.Execute(R"sql(
           SELECT workflow_id, run_id FROM swarmflow.runs WHERE namespace = $1 AND close_ms > 0 AND close_ms < $2
           AND shard = ANY ($4) ORDER BY close_ms, generation LIMIT $3)sql",
                                  pqxx::params(space, ToMillis(before), count, lease->shards))) {
            runs.push_back({.key = {space, row[0].as<std::string>()}, .run_id = row[1].as<std::string>()});
          }
          return runs;
        });
}

void PostgresStore::ListSchedules(WorkflowKey from, std::uint32_t count,
                                  Callback<std::vector<pb::Schedule>> done) {
  Fetch(reads_, std::move(done), [from = std::move(from), count](Connection& connection) {
    return ParseColumn<pb::Schedule>(connection.Execute(
        "SELECT schedule FROM swarmflow.schedules WHERE namespace = $1 AND id >= $2 ORDER BY id LIMIT $3",
        pqxx::params(from.space, from.id, count)));
  });
}

}  // namespace swarmflow::history
