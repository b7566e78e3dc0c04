#include "history/cache/committer.h"

#include "common/contracts/limits.h"
#include "common/metrics.h"
#include "history/machine/describe.h"

namespace swarmflow::history {
namespace {

RunRow RowOf(const Run& run) { return {Summarize(run), run.generation, run.WakeTime()}; }

const Histogram kCommitSeconds("swarmflow_commit_seconds", "Time from sending a batch to its being durable",
                               Histogram::Seconds());
const Histogram kCommitRuns("swarmflow_commit_batch_runs", "Runs changed by one commit",
                            {1, 2, 4, 8, 16, 32, 64, 128, 256, 1024});
const Counter kEvents("swarmflow_events_total", "Events added to histories", {Labels()});
const Counter kRetries("swarmflow_retries_total", "Attempts that failed and are to be made again",
                       {Labels{{"task", "workflow"}}, Labels{{"task", "activity"}}});

}  // namespace

void Committer::Stage(const Run& run, Effects& effects, bool row_changed) {
  if (effects.events.empty() && effects.attempts.empty() && !row_changed) return;
  RunChange& change = ChangeOf(run);
  if (row_changed) change.row = RowOf(run);
  if (!effects.events.empty()) kEvents.Add({}, static_cast<double>(effects.events.size()));
  for (const Seq seq : effects.retried)
    kRetries.Add({{"task", seq == kWorkflowTaskSeq ? "workflow" : "activity"}});
  for (auto& [seq, attempt] : effects.attempts) change.attempts[seq] = std::move(attempt);

  pb::EventBatch one;
  pb::Event& slot = *one.add_events();
  for (pb::Event& event : effects.events) {
    if (change.chunks.empty() || change.chunks.back().events.size() >= kBatchBytes)
      change.chunks.emplace_back();
    RunChange::Chunk& chunk = change.chunks.back();
    chunk.last_event_id = event.id();
    slot = std::move(event);
    // Serialized batches, one after another, parse as one batch.
    std::ignore = one.AppendToString(&chunk.events);
  }
}

void Committer::StageBacklog(const Run& run, QueueWaits waits) {
  RunChange& change = ChangeOf(run);
  change.row = RowOf(run);
  change.backlog = std::move(waits);
}

void Committer::StageDiscard(const WorkflowKey& key, const std::string& run_id) {
  OpenBatch().runs[run_id] = {.key = key, .discard = true};
}

void Committer::StageDeletion(const Run& newest) {
  OpenBatch().deleted_workflows[newest.key] = newest.generation;
  // A statement does not see its own writes, so the deletion would miss this batch's. Drop them instead.
  for (auto& [run_id, change] : open_.runs) {
    if (change.key == newest.key) change = {.key = newest.key, .discard = true};
  }
}

Batch& Committer::OpenBatch() {
  FlushSoon();
  return open_;
}

void Committer::AfterCommit(Callback<> done) {
  if (!open_.Empty()) {
    after_open_.push_back(std::move(done));
  } else if (sent_) {
    after_sent_.push_back(std::move(done));
  } else {
    loop_.Defer(std::move(done));
  }
}

RunChange& Committer::ChangeOf(const Run& run) {
  const auto [entry, added] = OpenBatch().runs.try_emplace(run.run_id);
  if (added) entry->second.key = run.key;
  return entry->second;
}

void Committer::FlushSoon() {
  if (sent_ || std::exchange(flush_planned_, true)) return;
  loop_.AtEndOfTurn([this] { Flush(); });
}

void Committer::Flush() {
  flush_planned_ = false;
  if (open_.Empty()) return;
  sent_ = true;
  after_sent_ = std::exchange(after_open_, {});
  const bool writes = !open_.WritesNothing();
  if (writes) kCommitRuns.Observe({}, static_cast<double>(open_.runs.size()));
  store_.Commit(std::exchange(open_, {}), [this, writes, watch = Stopwatch()] {
    if (writes) kCommitSeconds.Observe({}, watch.Seconds());
    sent_ = false;
    for (Callback<>& done : std::exchange(after_sent_, {})) loop_.Defer(std::move(done));
    FlushSoon();
  });
}

}  // namespace swarmflow::history
