#include "history/memory/store.h"

#include "common/check.h"

namespace swarmflow::history {
namespace {

bool InSpan(std::int64_t time, std::int64_t from, std::int64_t before) {
  return (from == 0 && before == 0) || (time != 0 && time >= from && (before == 0 || time < before));
}

bool Matches(const pb::RunSummary& run, const pb::ListFilter& filter) {
  const auto allows = [](const std::string& wanted, const std::string& value) {
    return wanted.empty() || wanted == value;
  };
  const auto has = [&](const auto& attribute) {
    const auto found = run.attributes().find(attribute.first);
    return found != run.attributes().end() && found->second == attribute.second;
  };
  return (filter.statuses().empty() || std::ranges::contains(filter.statuses(), run.status())) &&
         allows(filter.workflow_id(), run.workflow_id()) &&
         allows(filter.workflow_type(), run.workflow_type()) &&
         allows(filter.task_queue(), run.task_queue()) &&
         InSpan(run.start_time_ms(), filter.started_from_time_ms(), filter.started_before_time_ms()) &&
         InSpan(run.close_time_ms(), filter.closed_from_time_ms(), filter.closed_before_time_ms()) &&
         std::ranges::all_of(filter.attributes(), has);
}

ListPosition PositionOf(const pb::RunSummary& run) { return {run.start_time_ms(), run.run_id()}; }

void WriteRun(MemoryTables& tables, const std::string& run_id, const RunChange& change) {
  tables.with_attempts.erase(run_id);
  if (change.discard) {
    if (const auto run = tables.runs.extract(run_id))
      tables.generations[change.key].erase(run.mapped().row.generation);
    return;
  }
  MemoryTables::StoredRun& run = tables.runs[run_id];
  run.key = change.key;
  if (change.row) {
    run.row = *change.row;
    SWARMFLOW_CHECK(tables.generations[change.key].try_emplace(run.row.generation, run_id).first->second ==
                    run_id);
  }
  if (change.backlog) run.backlog = *change.backlog;
  for (const RunChange::Chunk& chunk : change.chunks) {
    pb::EventBatch batch;
    SWARMFLOW_CHECK(batch.ParseFromString(chunk.events) &&
                    batch.events(0).id() == std::ssize(run.events) + 1);
    run.events.append_range(*batch.mutable_events() | std::views::as_rvalue);
  }
  for (const auto& [seq, attempt] : change.attempts) {
    run.attempts.erase(seq);
    if (attempt) run.attempts[seq] = *attempt;
  }
  if (!run.attempts.empty()) tables.with_attempts.insert(run_id);
}

}  // namespace

void MemoryTables::Write(const Batch& batch) {
  for (const auto& [key, last] : batch.deleted_workflows) {
    std::erase_if(generations[key],
                  [&](const auto& entry) { return entry.first <= last && runs.erase(entry.second) == 1; });
  }
  for (const auto& [run_id, change] : batch.runs) WriteRun(*this, run_id, change);
  for (const auto& [key, answer] : batch.requests) requests[key] = answer;
  if (!batch.delivered.empty())
    messages.remove_if([&](const pb::Message& message) { return batch.delivered.contains(message.id()); });
  messages.append_range(batch.sent);
  for (const auto& [key, schedule] : batch.schedules) {
    schedules.erase(key);
    if (schedule) schedules[key] = *schedule;
  }
}

const MemoryTables::StoredRun* MemoryTables::Find(const RunFilter& filter) const {
  const auto workflow = generations.find(filter.key);
  if (workflow == generations.end()) return nullptr;
  for (const std::string& run_id : workflow->second | std::views::values | std::views::reverse) {
    const StoredRun& run = runs.at(run_id);
    if ((filter.run_id.empty() || filter.run_id == run_id) &&
        (filter.chain_id.empty() || filter.chain_id == run.row.chain_id))
      return &run;
  }
  return nullptr;
}

void MemoryStore::Commit(Batch batch, Callback<> done) {
  later_([this, batch = std::move(batch), done = std::move(done)] mutable {
    tables_.Write(batch);
    done();
  });
}

void MemoryStore::Load(RunFilter filter, Callback<std::optional<Run>> done) {
  Fetch(std::move(done), [this, filter = std::move(filter)] -> std::optional<Run> {
    const MemoryTables::StoredRun* stored = tables_.Find(filter);
    if (stored == nullptr) return std::nullopt;
    Run run{.key = filter.key, .run_id = stored->row.summary.run_id(), .generation = stored->row.generation};
    for (const pb::Event& event : stored->events) Apply(run, event);
    for (const auto& [seq, attempt] : stored->attempts) ApplyAttempt(run, seq, attempt);
    run.parked = run.HasTasks() && stored->row.wake_time != TimePoint();
    return run;
  });
}

void MemoryStore::FindRequest(RequestKey key, Callback<std::optional<pb::Answer>> done) {
  Fetch(std::move(done), [this, key = std::move(key)] {
    const auto found = tables_.requests.find(key);
    return found == tables_.requests.end() ? std::nullopt : std::optional(found->second);
  });
}

void MemoryStore::FindWaking(TimePoint from, TimePoint to, Callback<std::vector<WorkflowKey>> done) {
  Fetch(std::move(done), [this, from, to] {
    std::vector<WorkflowKey> keys;
    for (const auto& [run_id, run] : tables_.runs) {
      if (Ours(run.key) && run.row.wake_time != kNever && run.row.wake_time >= from &&
          run.row.wake_time <= to)
        keys.push_back(run.key);
    }
    return keys;
  });
}

void MemoryStore::FindParked(QueueKey queue, std::uint32_t count, Callback<std::vector<WorkflowKey>> done) {
  Fetch(std::move(done), [this, queue = std::move(queue), count] {
    std::multimap<TimePoint, WorkflowKey> parked;
    for (const auto& [run_id, run] : tables_.runs) {
      if (Ours(run.key) && run.backlog.contains(queue)) parked.emplace(run.backlog.at(queue).since, run.key);
    }
    return parked | std::views::values | std::views::take(count) | std::ranges::to<std::vector>();
  });
}

void MemoryStore::LoadMessages(Callback<std::vector<pb::Message>> done) {
  Fetch(std::move(done), [this] {
    std::vector<pb::Message> ours;
    for (const pb::Message& message : tables_.messages) {
      if (Ours(SenderOf(message))) ours.push_back(message);
    }
    return ours;
  });
}

void MemoryStore::LoadSchedules(Callback<std::vector<pb::Schedule>> done) {
  Fetch(std::move(done), [this] {
    std::vector<pb::Schedule> ours;
    for (const auto& [key, schedule] : tables_.schedules) {
      if (Ours(key)) ours.push_back(schedule);
    }
    return ours;
  });
}

void MemoryStore::ReadHistory(RunFilter filter, std::int64_t after_event_id,
                              Callback<std::optional<pb::GetHistoryResponse>> done) {
  Fetch(std::move(done),
        [this, filter = std::move(filter), after_event_id] -> std::optional<pb::GetHistoryResponse> {
          const MemoryTables::StoredRun* run = tables_.Find(filter);
          if (run == nullptr) return std::nullopt;
          pb::GetHistoryResponse page;
          page.set_run_id(run->row.summary.run_id());
          page.mutable_events()->Add(
              run->events.begin() + std::clamp<std::int64_t>(after_event_id, 0, std::ssize(run->events)),
              run->events.end());
          return page;
        });
}

std::vector<pb::RunSummary> MemoryStore::Matching(const std::string& space,
                                                  const pb::ListFilter& filter) const {
  std::vector<pb::RunSummary> runs;
  for (const auto& [run_id, run] : tables_.runs) {
    if (run.key.space == space && Matches(run.row.summary, filter)) runs.push_back(run.row.summary);
  }
  return runs;
}

void MemoryStore::List(std::string space, pb::ListFilter filter, std::optional<ListPosition> before,
                       std::uint32_t count, Callback<std::vector<pb::RunSummary>> done) {
  Fetch(std::move(done), [this, space = std::move(space), filter = std::move(filter),
                          before = std::move(before), count] {
    std::vector<pb::RunSummary> runs = Matching(space, filter);
    std::erase_if(runs, [&](const pb::RunSummary& run) { return before && PositionOf(run) >= *before; });
    std::ranges::sort(runs, std::greater(), PositionOf);
    runs.resize(std::min<std::size_t>(runs.size(), count));
    return runs;
  });
}

void MemoryStore::Count(std::string space, pb::ListFilter filter, Callback<std::int64_t> done) {
  Fetch(std::move(done), [this, space = std::move(space), filter = std::move(filter)] {
    return std::ssize(Matching(space, filter));
  });
}

void MemoryStore::FindClosed(std::string space, TimePoint before, std::uint32_t count,
                             Callback<std::vector<RunFilter>> done) {
  Fetch(std::move(done), [this, space = std::move(space), before, count] {
    std::vector<RunFilter> runs;
    for (const auto& [key, run_ids] : tables_.generations) {
      for (const auto& [generation, run_id] : run_ids) {
        const std::int64_t closed = tables_.runs.at(run_id).row.summary.close_time_ms();
        if (Ours(key) && key.space == space && runs.size() < count && InSpan(closed, 0, ToMillis(before)))
          runs.push_back({key, run_id});
      }
    }
    return runs;
  });
}

void MemoryStore::ListSchedules(WorkflowKey from, std::uint32_t count,
                                Callback<std::vector<pb::Schedule>> done) {
  Fetch(std::move(done), [this, from = std::move(from), count] {
    std::vector<pb::Schedule> found;
    for (const auto& [key, schedule] : tables_.schedules) {
      if (key.space == from.space && key.id >= from.id && found.size() < count) found.push_back(schedule);
    }
    return found;
  });
}

}  // namespace swarmflow::history
