#include "history/postgres/commit.h"

#include "common/check.h"
#include "history/postgres/fields.h"

#include <pqxx/pqxx>

#include <bit>

namespace swarmflow::history {
namespace {

struct Type {
  std::string_view name;
  std::int32_t oid;
};
constexpr Type kBytea{"bytea", 17};
constexpr Type kBigint{"bigint", 20};
constexpr Type kText{"text", 25};

// An array in PostgreSQL's binary format, which spares both sides the escaping of payloads.
class Column {
 public:
  explicit Column(Type type) : type_(type) {}

  void Add(std::string_view bytes) {
    Put(values_, static_cast<std::int32_t>(bytes.size()));
    values_ += bytes;
    ++count_;
  }
  void Add(std::int64_t number) {
    Put(values_, std::int32_t{sizeof number});
    Put(values_, number);
    ++count_;
  }

  [[nodiscard]] std::string_view TypeName() const { return type_.name; }

  [[nodiscard]] std::string Encode() const {
    std::string encoded;
    // One dimension, no nulls, the type, the length and the first index.
    for (const std::int32_t field : {1, 0, type_.oid, count_, 1}) Put(encoded, field);
    return encoded + values_;
  }

 private:
  template <class Integer>
  static void Put(std::string& out, Integer value) {
    if (std::endian::native == std::endian::little) value = std::byteswap(value);
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  Type type_;
  std::string values_;
  std::int32_t count_ = 0;
};

// One part of the statement, with the rows for it. In the SQL, {0} stands for those rows and {1} for
// the condition that the fence holds.
class Part {
 public:
  Part(std::string_view sql, std::initializer_list<Type> types)
      : sql_(sql), columns_(types.begin(), types.end()) {}

  template <class... Values>
  void AddRow(const Values&... values) {
    auto column = columns_.begin();
    ((column++)->Add(values), ...);
    used_ = true;
  }

  // PostgreSQL pays for each part, even with no rows, so an unused one is left out.
  void AppendTo(std::string& statement, std::vector<std::string>& arrays, std::string_view name) const {
    if (!used_) return;
    std::string rows;
    for (const Column& column : columns_) {
      arrays.push_back(column.Encode());
      rows +=
          std::format("{}${}::{}[]", rows.empty() ? "unnest(" : ", ", arrays.size() + 1, column.TypeName());
    }
    rows += ')';
    const std::string_view held = "EXISTS (SELECT FROM fence)";
    statement += std::format(", {} AS ({})", name, std::vformat(sql_, std::make_format_args(rows, held)));
  }

 private:
  std::string_view sql_;
  std::vector<Column> columns_;
  bool used_ = false;
};

struct Parts {
  Part events{R"sql(
    INSERT INTO swarmflow.history SELECT run::uuid, last, events FROM {0} AS u(run, last, events) WHERE {1})sql",
              {kText, kBigint, kBytea}};
  Part runs{R"sql(
    INSERT INTO swarmflow.runs (run_id, namespace, workflow_id, generation, chain_id, shard, workflow_type,
                                task_queue, status, start_ms, close_ms, wake_ms, attributes, typed_attributes,
                                build_id, stuck_reason)
    SELECT run::uuid, space, id, generation, chain::uuid, shard, type, queue, status, started, closed,
           nullif(wake, -1), nullif(attributes, '')::jsonb, nullif(typed, '')::jsonb, nullif(build, ''), nullif(stuck, '')
    FROM {0} AS u(run, space, id, generation, chain, shard, type, queue, status, started, closed, wake, attributes,
                  typed, build, stuck)
    WHERE {1} ON CONFLICT (run_id) DO UPDATE
    SET status = excluded.status, close_ms = excluded.close_ms, wake_ms = excluded.wake_ms,
        attributes = excluded.attributes, typed_attributes = excluded.typed_attributes, build_id = excluded.build_id,
        stuck_reason = excluded.stuck_reason)sql",
            {kText, kText, kText, kBigint, kText, kBigint, kText, kText, kBigint, kBigint, kBigint, kBigint,
             kText, kText, kText, kText}};
  Part attempts{R"sql(
    INSERT INTO swarmflow.attempts SELECT run::uuid, seq, attempt FROM {0} AS u(run, seq, attempt) WHERE {1}
    ON CONFLICT (run_id, seq) DO UPDATE SET attempt = excluded.attempt)sql",
                {kText, kBigint, kBytea}};
  Part ended_attempts{R"sql(
    DELETE FROM swarmflow.attempts a USING {0} AS u(run, seq)
    WHERE a.run_id = run::uuid AND a.seq = u.seq AND {1})sql",
                      {kText, kBigint}};
  Part requests{R"sql(
    INSERT INTO swarmflow.requests (namespace, workflow_id, request_id, answer) SELECT * FROM {0} WHERE {1}
    ON CONFLICT (namespace, workflow_id, request_id) DO UPDATE SET answer = excluded.answer)sql",
                {kText, kText, kText, kBytea}};
  Part sent{"INSERT INTO swarmflow.messages (id, shard, message) SELECT * FROM {0} WHERE {1}",
            {kText, kBigint, kBytea}};
  Part delivered{"DELETE FROM swarmflow.messages m USING {0} AS u(id) WHERE m.id = u.id AND {1}", {kText}};
  Part schedules{R"sql(
    INSERT INTO swarmflow.schedules SELECT * FROM {0} WHERE {1}
    ON CONFLICT (namespace, id) DO UPDATE SET schedule = excluded.schedule)sql",
                 {kText, kText, kBigint, kBytea}};
  Part deleted_schedules{R"sql(
    DELETE FROM swarmflow.schedules s USING {0} AS u(space, id) WHERE namespace = space AND s.id = u.id AND {1})sql",
                         {kText, kText}};
  Part bulk_operations{R"sql(
    INSERT INTO swarmflow.bulk_operations SELECT * FROM {0} WHERE {1}
    ON CONFLICT (namespace, id) DO UPDATE SET close_ms = excluded.close_ms, operation = excluded.operation)sql",
                       {kText, kText, kBigint, kBigint, kBigint, kBytea}};
  Part deleted_runs{R"sql(
    DELETE FROM swarmflow.runs USING {0} AS u(space, id, last)
    WHERE namespace = space AND workflow_id = id AND generation <= last AND {1})sql",
                    {kText, kText, kBigint}};
  Part deleted_events{R"sql(
    DELETE FROM swarmflow.history h USING swarmflow.runs r, {0} AS u(space, id, last)
    WHERE namespace = space AND workflow_id = id AND generation <= last AND h.run_id = r.run_id AND {1})sql",
                      {kText, kText, kBigint}};
  Part discarded_runs{"DELETE FROM swarmflow.runs USING {0} AS u(run) WHERE run_id = run::uuid AND {1}",
                      {kText}};
  Part discarded_events{"DELETE FROM swarmflow.history USING {0} AS u(run) WHERE run_id = run::uuid AND {1}",
                        {kText}};
  Part discarded_attempts{
      "DELETE FROM swarmflow.attempts USING {0} AS u(run) WHERE run_id = run::uuid AND {1}", {kText}};
  // A statement does not see its own writes, so a run's old rows go and its new ones stay.
  Part ended_waits{"DELETE FROM swarmflow.backlog USING {0} AS u(run) WHERE run_id = run::uuid AND {1}",
                   {kText}};
  Part waits{R"sql(
    INSERT INTO swarmflow.backlog (run_id, namespace, workflow_id, shard, task_queue, workflow, tasks, since_ms,
                                   type, build_id, priority, fairness_key)
    SELECT run::uuid, space, id, shard, queue, workflow = 1, tasks, since, type, build, priority, key
    FROM {0} AS u(run, space, id, shard, queue, workflow, tasks, since, type, build, priority, key) WHERE {1})sql",
             {kText, kText, kText, kBigint, kText, kBigint, kBigint, kBigint, kText, kText, kBigint, kText}};

  void AddRun(const std::string& run_id, const RunChange& change, std::int64_t shard) {
    if (change.discard) {
      for (Part* part : {&discarded_runs, &discarded_events, &discarded_attempts}) part->AddRow(run_id);
    }
    if (change.discard || change.backlog) ended_waits.AddRow(run_id);
    for (const auto& [of, wait] : change.backlog.value_or(QueueWaits())) {
      waits.AddRow(run_id, change.key.space, change.key.id, shard, of.queue.name,
                   std::int64_t{of.queue.workflow}, std::int64_t{wait.tasks}, ToMillis(wait.since), of.type,
                   of.build_id, std::int64_t{of.priority}, of.fairness_key);
    }
    for (const RunChange::Chunk& chunk : change.chunks)
      events.AddRow(run_id, chunk.last_event_id, chunk.events);
    for (const auto& [seq, attempt] : change.attempts) {
      if (attempt) {
        attempts.AddRow(run_id, std::int64_t{seq}, attempt->SerializeAsString());
      } else {
        ended_attempts.AddRow(run_id, std::int64_t{seq});
      }
    }
    if (!change.row) return;
    const RunRow& row = *change.row;
    runs.AddRow(run_id, change.key.space, change.key.id, row.generation, row.summary.chain_id(), shard,
                row.summary.workflow_type(), row.summary.task_queue(), std::int64_t{row.summary.status()},
                row.summary.start_time_ms(), row.summary.close_time_ms(),
                row.wake_time == kNever ? std::int64_t{-1} : ToMillis(row.wake_time),
                AttributesJson(row.summary.attributes()), AttributesJson(row.summary.typed_attributes()),
                row.summary.build_id(), row.summary.stuck_reason());
  }
};

}  // namespace

bool WriteBatch(Connection& connection, const ShardLease& lease, const Batch& batch) {
  // With nothing to write, this check can be ordered before a takeover that is under way, so it
  // needs no lock.
  if (batch.WritesNothing()) {
    return !connection.Execute("SELECT FROM swarmflow.tenures WHERE epoch = $1", pqxx::params(lease.epoch))
                .empty();
  }
  Parts parts;
  const auto shard = [&](const WorkflowKey& key) -> std::int64_t {
    SWARMFLOW_CHECK(lease.Holds(key.space, key.id));
    return ShardOf(key.space, key.id, lease.shard_count);
  };
  for (const auto& [run_id, change] : batch.runs) parts.AddRun(run_id, change, shard(change.key));
  for (const auto& [key, generation] : batch.deleted_workflows) {
    for (Part* part : {&parts.deleted_runs, &parts.deleted_events})
      part->AddRow(key.space, key.id, generation);
  }
  for (const auto& [key, answer] : batch.requests)
    parts.requests.AddRow(key.workflow.space, key.workflow.id, key.id, answer.SerializeAsString());
  for (const pb::Message& message : batch.sent)
    parts.sent.AddRow(message.id(), shard(SenderOf(message)), message.SerializeAsString());
  for (const auto& [id, sender] : batch.delivered) parts.delivered.AddRow(id);
  for (const auto& [key, schedule] : batch.schedules) {
    if (schedule) {
      parts.schedules.AddRow(key.space, key.id, shard(key), schedule->SerializeAsString());
    } else {
      parts.deleted_schedules.AddRow(key.space, key.id);
    }
  }
  for (const auto& [key, operation] : batch.bulk_operations) {
    parts.bulk_operations.AddRow(key.space, key.id, shard(key), operation.start_time_ms(),
                                 operation.close_time_ms(), operation.SerializeAsString());
  }

  std::string statement = std::format("WITH fence AS ({})", kFence);
  std::vector<std::string> arrays;
  for (const Part* part :
       {&parts.events, &parts.runs, &parts.attempts, &parts.ended_attempts, &parts.requests, &parts.sent,
        &parts.delivered, &parts.schedules, &parts.deleted_schedules, &parts.deleted_runs,
        &parts.deleted_events, &parts.discarded_runs, &parts.discarded_events, &parts.discarded_attempts,
        &parts.ended_waits, &parts.waits, &parts.bulk_operations}) {
    part->AppendTo(statement, arrays, std::format("write{}", arrays.size()));
  }
  statement += " SELECT FROM fence";

  pqxx::params parameters(lease.epoch);
  for (const std::string& array : arrays) parameters.append(pqxx::binary_cast(array));
  return !connection.Execute(statement, parameters).empty();
}

}  // namespace swarmflow::history
