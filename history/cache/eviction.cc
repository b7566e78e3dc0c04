// How workflows leave the cache, and how the clock brings them back.
#include <memory>

#include "history/cache/workflows.h"

namespace swarmflow::history {
namespace {

constexpr Duration kScanInterval{1000};
// A scan loads the workflows that wake within this time, so that their timers fire on time.
constexpr Duration kScanHorizon = 2 * kScanInterval;
// Loads share a connection with commits, so a commit waits behind at most this many loads.
constexpr std::size_t kLoadsAtOnce = 100;

}  // namespace

void Workflows::Recover(Callback<> done) { LoadWaking(TimePoint(), std::move(done)); }

void Workflows::LoadWaking(TimePoint from, Callback<> done) {
  Callback<> then = [this, done = std::move(done)] mutable {
    // Workflows with tasks have wake time 0 and are in memory from now on, so later scans start at 1.
    if (limits_) scan_.Set(loop_.Now() + kScanInterval, [this] { LoadWaking(FromMillis(1), [] {}); });
    done();
  };
  store_.FindWaking(from, limits_ ? loop_.Now() + kScanHorizon : kNever,
                    [this, then = std::move(then)](std::vector<WorkflowKey> keys) mutable {
                      LoadEach({std::from_range, keys | std::views::as_rvalue}, std::move(then));
                    });
}

void Workflows::LoadEach(std::deque<WorkflowKey> keys, Callback<> done) {
  if (keys.empty()) {
    done();
    return;
  }
  const auto end = keys.begin() + static_cast<std::ptrdiff_t>(std::min(keys.size(), kLoadsAtOnce));
  const std::vector<WorkflowKey> now(keys.begin(), end);
  keys.erase(keys.begin(), end);
  struct Progress {
    std::size_t left;
    Callback<> next;
  };
  const auto progress =
      std::make_shared<Progress>(now.size(), [this, keys = std::move(keys), done = std::move(done)] mutable {
        LoadEach(std::move(keys), std::move(done));
      });
  for (const WorkflowKey& key : now) {
    With(key, [this, progress](Workflow&) {
      if (--progress->left == 0) loop_.Defer(std::move(progress->next));
    });
  }
}

bool Workflows::DueSoon(const Run& run) const {
  return run.Open() && run.deadlines.Next() <= loop_.Now() + 2 * kScanHorizon;
}

void Workflows::PinUntilCommit(Workflow& workflow) {
  Pin(workflow);
  committer_.AfterCommit([this, &workflow] { Unpin(workflow); });
}

void Workflows::Pin(Workflow& workflow) {
  ++workflow.pins;
  workflow.lru_position.Leave();
}

void Workflows::Unpin(Workflow& workflow) {
  if (--workflow.pins > 0 || !limits_) return;
  if (!workflow.watchers.empty() || !workflow.queries.Empty() || workflow.updates.Size() > 0) return;
  const Run* run = workflow.run ? &*workflow.run : nullptr;
  if (run != nullptr && run->parked) {
    cached_.erase(cached_.find(workflow.key));
  } else if (run != nullptr && (run->HasTasks() || run->task.phase != WorkflowTask::Phase::kNone)) {
    waiting_.Put(workflow, workflow.lru_position, run->Footprint());
    while (Workflow* oldest = waiting_.EvictionCandidate(limits_->waiting_bytes)) Park(*oldest);
  } else if (run == nullptr || !DueSoon(*run)) {
    idle_.Put(workflow, workflow.lru_position, run != nullptr ? run->Footprint() : sizeof workflow);
    while (Workflow* oldest = idle_.EvictionCandidate(limits_->idle_bytes)) {
      oldest->lru_position.Leave();
      cached_.erase(cached_.find(oldest->key));
    }
  }
}

// A workflow that cannot be parked leaves the LRU list, and its next change puts it back.
void Workflows::Park(Workflow& workflow) {
  workflow.lru_position.Leave();
  if (!workflow.run || !workflow.run->Open() || DueSoon(*workflow.run)) return;
  std::optional<QueueWaits> waits = WaitsIfParkable(*workflow.run);
  if (!waits) return;
  for (const pb::TaskToken& token : history::Park(*workflow.run)) dispatcher_.Withdraw(token);
  committer_.StageBacklog(*workflow.run, *waits);
  committer_.AfterCommit([this, waits = std::move(*waits)] {
    for (const auto& [task_class, wait] : waits) on_parked(task_class);
  });
  PinUntilCommit(workflow);
}

void Workflows::Unpark(Workflow& workflow) {
  if (workflow.run && workflow.run->parked) Activate(workflow);
}

}  // namespace swarmflow::history
