#include "history/memory/store.h"

#include "common/check.h"
#include "history/memory/filter.h"

namespace swarmflow::history {
namespace {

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
  for (const auto& [key, operation] : batch.bulk_operations) bulk_operations[key] = operation;
}

const MemoryTables::StoredRun* MemoryTables::Find(const RunFilter& filter) const {
  const auto workflow = generations.find(filter.key);
  if (workflow == generations.end()) return nullptr;
  for (const std::string& run_id : workflow->second | std::views::values | std::views::reverse) {
    const StoredRun& run = runs.at(run_id);
    if ((filter.run_id.empty() || filter.run_id == run_id) &&
        (filter.chain_id.empty() || filter.chain_id == run.row.summary.chain_id()))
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

void MemoryStore::Load(RunFilter filter, Callback<Loaded> done) {
  Fetch(std::move(done), [this, filter = std::move(filter)] -> Loaded {
    const auto request = tables_.requests.lower_bound({filter.key});
    const bool has_requests = request != tables_.requests.end() && request->first.workflow == filter.key;
    const MemoryTables::StoredRun* stored = tables_.Find(filter);
    if (stored == nullptr) return {.has_requests = has_requests};
    Run run{.key = filter.key, .run_id = stored->row.summary.run_id(), .generation = stored->row.generation};
    for (const pb::Event& event : stored->events) Apply(run, event);
    for (const auto& [seq, attempt] : stored->attempts) ApplyAttempt(run, seq, attempt);
    run.parked = run.HasTasks() && stored->row.wake_time != TimePoint();
    return {std::move(run), has_requests};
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

void MemoryStore::FindParkedClasses(QueueKey queue, std::uint32_t count,
                                    Callback<std::vector<TaskClass>> done) {
  Fetch(std::move(done), [this, queue = std::move(queue), count] {
    std::set<TaskClass> classes;
    for (const auto& [run_id, run] : tables_.runs) {
      for (const auto& [task_class, wait] : run.backlog) {
        if (Ours(run.key) && task_class.queue == queue) classes.insert(task_class);
      }
    }
    return classes | std::views::take(count) | std::ranges::to<std::vector>();
  });
}

void MemoryStore::FindParked(TaskClass task_class, std::uint32_t count,
                             Callback<std::vector<ParkedRun>> done) {
  Fetch(std::move(done), [this, task_class = std::move(task_class), count] {
    std::multimap<TimePoint, ParkedRun> parked;
    for (const auto& [run_id, run] : tables_.runs) {
      const auto wait = run.backlog.find(task_class);
      if (Ours(run.key) && wait != run.backlog.end())
        parked.emplace(wait->second.since, ParkedRun{run.key, wait->second.tasks});
    }
    return parked | std::views::values | std::views::take(count) | std::ranges::to<std::vector>();
  });
}

void MemoryStore::LoadOpenBulkOperations(Callback<std::vector<pb::BulkOperation>> done) {
  Fetch(std::move(done), [this] {
    std::vector<pb::BulkOperation> ours;
    for (const auto& [key, operation] : tables_.bulk_operations) {
      if (Ours(key) && operation.close_time_ms() == 0) ours.push_back(operation);
    }
    return ours;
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

void MemoryStore::List(std::string space, pb::ListFilter filter, std::optional<ListPosition> before,
                       std::uint32_t count, Callback<std::vector<pb::RunSummary>> done) {
  Fetch(std::move(done), [this, space = std::move(space), filter = std::move(filter),
                          before = std::move(before), count] {
    std::vector<pb::RunSummary> runs = SelectRuns(tables_, space, filter);
    std::erase_if(runs, [&](const pb::RunSummary& run) { return before && PositionOf(run) >= *before; });
    std::ranges::sort(runs, std::greater(), PositionOf);
    runs.resize(std::min<std::size_t>(runs.size(), count));
    return runs;
  });
}

void MemoryStore::ListById(std::string space, pb::ListFilter filter, std::string after_id,
                           std::uint32_t count, Callback<std::vector<pb::RunSummary>> done) {
  Fetch(std::move(done),
        [this, space = std::move(space), filter = std::move(filter), after_id = std::move(after_id), count] {
          std::vector<pb::RunSummary> runs = SelectRuns(tables_, space, filter);
          std::erase_if(runs, [&](const pb::RunSummary& run) { return run.workflow_id() <= after_id; });
          std::ranges::sort(runs, {}, &pb::RunSummary::workflow_id);
          runs.resize(std::min<std::size_t>(runs.size(), count));
          return runs;
        });
}

void MemoryStore::ListBulkOperations(WorkflowKey key, std::uint32_t count,
                                     Callback<std::vector<pb::BulkOperation>> done) {
  Fetch(std::move(done), [this, wanted = std::move(key), count] {
    std::vector<pb::BulkOperation> found;
    for (const auto& [each, operation] : tables_.bulk_operations) {
      if (each.space == wanted.space && (wanted.id.empty() || each.id == wanted.id))
        found.push_back(operation);
    }
    std::ranges::stable_sort(found, std::greater(), &pb::BulkOperation::start_time_ms);
    found.resize(std::min<std::size_t>(found.size(), count));
    return found;
  });
}

void MemoryStore::Count(std::string space, pb::ListFilter filter, Callback<std::int64_t> done) {
  Fetch(std::move(done), [this, space = std::move(space), filter = std::move(filter)] {
    return std::ssize(SelectRuns(tables_, space, filter));
  });
}

void MemoryStore::FindClosed(std::string space, TimePoint before, std::uint32_t count,
                             Callback<std::vector<RunFilter>> done) {
  Fetch(std::move(done), [this, space = std::move(space), before, count] {
    std::vector<RunFilter> runs;
    for (const auto& [key, run_ids] : tables_.generations) {
      for (const auto& [generation, run_id] : run_ids) {
        const std::int64_t closed = tables_.runs.at(run_id).row.summary.close_time_ms();
        if (Ours(key) && key.space == space && runs.size() < count && closed != 0 &&
            closed < ToMillis(before))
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
