#include "history/postgres/store.h"

#include <pqxx/pqxx>

#include "common/contracts/limits.h"
#include "history/postgres/commit.h"
#include "history/postgres/fields.h"
#include "history/postgres/list.h"

namespace swarmflow::history {
namespace {

// libpqxx has to know the encoding to quote the items of an array.
constexpr pqxx::encoding_group kUtf8 = pqxx::encoding_group::ascii_safe;

template <class Item, class Field>
std::vector<std::string> ArrayOf(const std::vector<Item>& items, Field field) {
  return items | std::views::transform(field) | std::ranges::to<std::vector<std::string>>();
}

// The runs have no events yet. Each subquery has a LIMIT, which keeps it to one probe of its index.
std::vector<Loaded> FindRuns(Connection& connection, const std::vector<RunFilter>& filters) {
  const pqxx::result rows = connection.Execute(
      R"sql(
    SELECT run_id, generation, wake_ms IS DISTINCT FROM 0,
           (SELECT true FROM swarmflow.requests WHERE namespace = space AND workflow_id = id LIMIT 1) IS NOT NULL
    FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]) WITH ORDINALITY AS wanted(space, id, run, chain, place)
    LEFT JOIN LATERAL (
      SELECT run_id, generation, wake_ms FROM swarmflow.runs
      WHERE namespace = space AND workflow_id = id AND run IN ('', run_id::text) AND chain IN ('', chain_id::text)
      ORDER BY generation DESC LIMIT 1) newest ON true
    ORDER BY place)sql",
      pqxx::params(kUtf8, ArrayOf(filters, [](const RunFilter& filter) { return filter.key.space; }),
                   ArrayOf(filters, [](const RunFilter& filter) { return filter.key.id; }),
                   ArrayOf(filters, &RunFilter::run_id), ArrayOf(filters, &RunFilter::chain_id)));
  std::vector<Loaded> found;
  found.reserve(filters.size());
  for (const auto& row : rows) {
    const WorkflowKey& key = filters[found.size()].key;
    Loaded& loaded = found.emplace_back(std::nullopt, row[3].as<bool>());
    if (row[0].is_null()) continue;
    loaded.run = Run{.key = key,
                     .run_id = row[0].as<std::string>(),
                     .generation = row[1].as<std::int64_t>(),
                     .parked = row[2].as<bool>()};
  }
  return found;
}

std::vector<std::optional<pb::Answer>> FindAnswers(Connection& connection,
                                                   const std::vector<RequestKey>& keys) {
  std::vector<std::optional<pb::Answer>> answers;
  for (const auto& row : connection.Execute(
           R"sql(
         SELECT (SELECT answer FROM swarmflow.requests WHERE namespace = space AND workflow_id = id AND request_id = request)
         FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY AS wanted(space, id, request, place)
         ORDER BY place)sql",
           pqxx::params(kUtf8, ArrayOf(keys, [](const RequestKey& key) { return key.workflow.space; }),
                        ArrayOf(keys, [](const RequestKey& key) { return key.workflow.id; }),
                        ArrayOf(keys, &RequestKey::id)))) {
    answers.push_back(row[0].is_null() ? std::nullopt : std::optional(ParseField<pb::Answer>(row[0])));
  }
  return answers;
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

// Only the owner writes, and not during this job, so these statements see one state.
void ReadState(Connection& connection, Run& run) {
  for (bool more = true; more;) {
    const pb::GetHistoryResponse page = ReadPage(connection, run.run_id, run.last_event_id);
    for (const pb::Event& event : page.events()) Apply(run, event);
    more = page.more();
  }
  run.parked = run.parked && run.HasTasks();
  if (!run.Open()) return;
  for (const auto& row : connection.Execute("SELECT seq, attempt FROM swarmflow.attempts WHERE run_id = $1",
                                            pqxx::params(run.run_id)))
    ApplyAttempt(run, row[0].as<Seq>(), ParseField<pb::Attempt>(row[1]));
}

std::vector<Loaded> LoadRuns(Connection& connection, const std::vector<RunFilter>& filters) {
  std::vector<Loaded> all = FindRuns(connection, filters);
  for (Loaded& loaded : all) {
    if (loaded.run) ReadState(connection, *loaded.run);
  }
  return all;
}

std::vector<WorkflowKey> KeysIn(const pqxx::result& rows) {
  std::vector<WorkflowKey> keys;
  for (const auto& row : rows) keys.push_back({row[0].as<std::string>(), row[1].as<std::string>()});
  return keys;
}

}  // namespace

PostgresStore::PostgresStore(DatabaseThread& writes, DatabaseThread& reads, ShardLease lease)
    : writes_(writes),
      reads_(reads),
      lease_(std::make_shared<const ShardLease>(std::move(lease))),
      loads_(writes, LoadRuns),
      answers_(writes, FindAnswers) {}

void PostgresStore::Commit(Batch batch, Callback<> done) {
  loads_.Close();
  answers_.Close();
  writes_.Submit(
      [lease = lease_, batch = std::move(batch), done = std::move(done)](Connection& connection) mutable {
        if (!WriteBatch(connection, *lease, batch)) throw ShardsLost();
        return std::move(done);
      });
}

void PostgresStore::Load(RunFilter filter, Callback<Loaded> done) {
  loads_.Add(std::move(filter), std::move(done));
}

void PostgresStore::FindRequest(RequestKey key, Callback<std::optional<pb::Answer>> done) {
  answers_.Add(std::move(key), std::move(done));
}

void PostgresStore::LoadOpenBulkOperations(Callback<std::vector<pb::BulkOperation>> done) {
  Fetch(writes_, std::move(done), [lease = lease_](Connection& connection) {
    return ParseColumn<pb::BulkOperation>(connection.Execute(
        "SELECT operation FROM swarmflow.bulk_operations WHERE close_ms = 0 AND shard = ANY ($1)",
        pqxx::params(lease->shards)));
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

void PostgresStore::FindParkedClasses(QueueKey queue, std::uint32_t count,
                                      Callback<std::vector<TaskClass>> done) {
  Fetch(writes_, std::move(done), [lease = lease_, queue = std::move(queue), count](Connection& connection) {
    std::vector<TaskClass> classes;
    for (const auto& row :
         connection.Execute(R"sql(
           SELECT DISTINCT type, build_id, priority, fairness_key FROM swarmflow.backlog
           WHERE namespace = $1 AND task_queue = $2 AND workflow = $3 AND shard = ANY ($4) LIMIT $5)sql",
                            pqxx::params(queue.space, queue.name, queue.workflow, lease->shards, count))) {
      classes.push_back({queue, row[0].as<std::string>(), row[1].as<std::string>(),
                         row[2].as<std::uint32_t>(), row[3].as<std::string>()});
    }
    return classes;
  });
}

void PostgresStore::FindParked(TaskClass task_class, std::uint32_t count,
                               Callback<std::vector<ParkedRun>> done) {
  Fetch(
      writes_, std::move(done),
      [lease = lease_, wanted = std::move(task_class), count](Connection& connection) {
        std::vector<ParkedRun> runs;
        for (const auto& row : connection.Execute(
                 R"sql(
           SELECT workflow_id, tasks FROM swarmflow.backlog
           WHERE namespace = $1 AND task_queue = $2 AND workflow = $3 AND type = $4 AND build_id = $5 AND priority = $6
             AND fairness_key = $7 AND shard = ANY ($8) ORDER BY since_ms LIMIT $9)sql",
                 pqxx::params(wanted.queue.space, wanted.queue.name, wanted.queue.workflow, wanted.type,
                              wanted.build_id, wanted.priority, wanted.fairness_key, lease->shards, count))) {
          runs.push_back({{wanted.queue.space, row[0].as<std::string>()}, row[1].as<int>()});
        }
        return runs;
      });
}

void PostgresStore::ReadHistory(RunFilter filter, std::int64_t after_event_id,
                                Callback<std::optional<pb::GetHistoryResponse>> done) {
  Fetch(reads_, std::move(done), [filter = std::move(filter), after_event_id](Connection& connection) {
    return FindRuns(connection, {filter}).front().run.transform([&](const Run& run) {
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

void PostgresStore::ListById(std::string space, pb::ListFilter filter, std::string after_id,
                             std::uint32_t count, Callback<std::vector<pb::RunSummary>> done) {
  Fetch(reads_, std::move(done),
        [space = std::move(space), filter = std::move(filter), after_id = std::move(after_id),
         count](Connection& connection) { return ListRunsById(connection, space, filter, after_id, count); });
}

void PostgresStore::ListBulkOperations(WorkflowKey key, std::uint32_t count,
                                       Callback<std::vector<pb::BulkOperation>> done) {
  Fetch(reads_, std::move(done), [key = std::move(key), count](Connection& connection) {
    return ParseColumn<pb::BulkOperation>(
        connection.Execute("SELECT operation FROM swarmflow.bulk_operations WHERE namespace = $1 AND $2 IN "
                           "('', id) ORDER BY start_ms DESC LIMIT $3",
                           pqxx::params(key.space, key.id, count)));
  });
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
