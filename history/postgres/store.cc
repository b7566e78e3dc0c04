#include "history/postgres/store.h"

#include <pqxx/pqxx>

#include "common/limits.h"
#include "history/postgres/commit.h"
#include "history/postgres/fields.h"

namespace swarmflow::history {
namespace {

// Runs `read` on the lane, and gives its value to `done` in the loop.
template <class T, class Read>
void Fetch(Lane& lane, Callback<T> done, Read read) {
  lane.Submit([done = std::move(done), read = std::move(read)](Connection& connection) mutable -> Callback<> {
    return [value = read(connection), done = std::move(done)] mutable { done(std::move(value)); };
  });
}

std::optional<Run> FindRun(Connection& connection, const RunFilter& filter) {
  const pqxx::result rows =
      connection.Execute(R"sql(
    SELECT run_id, generation FROM swarmflow.runs
    WHERE namespace = $1 AND workflow_id = $2 AND $3 IN ('', run_id::text) AND $4 IN ('', chain_id::text)
    ORDER BY generation DESC LIMIT 1)sql",
                         pqxx::params(filter.key.space, filter.key.id, filter.run_id, filter.chain_id));
  if (rows.empty()) return std::nullopt;
  return Run{
      .key = filter.key, .run_id = rows[0][0].as<std::string>(), .generation = rows[0][1].as<std::int64_t>()};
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
  if (!run->Open()) return run;
  for (const auto& row : connection.Execute("SELECT seq, attempt FROM swarmflow.attempts WHERE run_id = $1",
                                            pqxx::params(run->run_id))) {
    ApplyAttempt(*run, row[0].as<Seq>(), ParseField<pb::Attempt>(row[1]));
  }
  return run;
}

}  // namespace

void PostgresStore::Commit(Batch batch, Callback<> done) {
  writes_.Submit(
      [epochs = epochs_, batch = std::move(batch), done = std::move(done)](Connection& connection) mutable {
        if (!WriteBatch(connection, *epochs, batch)) throw ShardsLost();
        return std::move(done);
      });
}

void PostgresStore::Load(RunFilter filter, Callback<std::optional<Run>> done) {
  Fetch(writes_, std::move(done),
        [filter = std::move(filter)](Connection& connection) { return LoadRun(connection, filter); });
}

void PostgresStore::FindRequest(WorkflowKey key, std::string request_id,
                                Callback<std::optional<std::string>> done) {
  Fetch(writes_, std::move(done), [key = std::move(key), id = std::move(request_id)](Connection& connection) {
    const pqxx::result rows = connection.Execute(
        "SELECT run_id FROM swarmflow.requests WHERE namespace = $1 AND workflow_id = $2 AND request_id = $3",
        pqxx::params(key.space, key.id, id));
    return rows.empty() ? std::nullopt : std::optional(rows[0][0].as<std::string>());
  });
}

void PostgresStore::FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) {
  Fetch(writes_, std::move(done), [from, to](Connection& connection) {
    std::vector<WorkflowKey> keys;
    for (const auto& row : connection.Execute("SELECT namespace, workflow_id FROM swarmflow.runs WHERE "
                                              "wake_ms BETWEEN $1 AND $2 ORDER BY wake_ms",
                                              pqxx::params(ToMillis(from), ToMillis(to)))) {
      keys.push_back({row[0].as<std::string>(), row[1].as<std::string>()});
    }
    return keys;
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

void PostgresStore::List(std::string space, std::optional<ListPosition> before, std::uint32_t count,
                         Callback<std::vector<pb::RunSummary>> done) {
  ListPosition position = std::move(before).value_or(ListPosition{ToMillis(kNever), std::string(32, '0')});
  Fetch(reads_, std::move(done),
        [space = std::move(space), position = std::move(position), count](Connection& connection) {
          std::vector<pb::RunSummary> runs;
          for (const auto& row :
               connection.Execute(R"sql(
           SELECT workflow_id, run_id, workflow_type, task_queue, status, start_ms, close_ms FROM swarmflow.runs
           WHERE namespace = $1 AND (start_ms, run_id) < ($2, $3) ORDER BY start_ms DESC, run_id DESC LIMIT $4)sql",
                                  pqxx::params(space, position.start_time_ms, position.run_id, count))) {
            pb::RunSummary& run = runs.emplace_back();
            run.set_workflow_id(row[0].view());
            run.set_run_id(row[1].view());
            run.set_workflow_type(row[2].view());
            run.set_task_queue(row[3].view());
            run.set_status(static_cast<pb::RunStatus>(row[4].as<int>()));
            run.set_start_time_ms(row[5].as<std::int64_t>());
            run.set_close_time_ms(row[6].as<std::int64_t>());
          }
          return runs;
        });
}

void ForgetOldRequests(Connection& connection) {
  connection.Execute(R"sql(
    DELETE FROM swarmflow.requests WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM swarmflow.requests WHERE made_at < now() - $1 * interval '1 hour' LIMIT 20000)))sql",
                     pqxx::params(kRequestIdRetention.count()));
}

}  // namespace swarmflow::history
