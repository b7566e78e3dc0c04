#pragma once

#include <list>
#include <map>
#include <optional>

#include "common/contracts/dispatch.h"
#include "common/loop/loop.h"
#include "common/random.h"
#include "history/cache/lru_list.h"
#include "history/cache/outbox.h"
#include "history/handlers/queries.h"
#include "history/handlers/requests.h"
#include "history/handlers/updates.h"

namespace swarmflow::history {

// What the history service has in memory for one workflow id. It may be ahead of the store, so
// nothing that is read from it may leave the process before Committer::AfterCommit.
struct Workflow {
  struct Watcher {
    Watcher(Reply<pb::AwaitWorkflowResponse> answer, Loop& loop) : reply(std::move(answer)), expiry(loop) {}

    Reply<pb::AwaitWorkflowResponse> reply;
    Alarm expiry;
  };

  Workflow(WorkflowKey workflow_key, Loop& loop, Committer& committer)
      : key(std::move(workflow_key)), queries(loop), updates(loop, committer), alarm(loop) {}

  [[nodiscard]] bool Running() const { return run && run->Open(); }

  const WorkflowKey key;
  std::optional<Run> run;       // The current run, if there is one.
  std::list<Watcher> watchers;  // Callers who wait for the chain of runs to end.
  Queries queries;
  Updates updates;
  int resets = 0;  // The resets that are reading this workflow's history. Signals wait for them.
  // No request for this id has ever been answered, so the next need not be looked for.
  bool never_called = false;

  // Only the cache (Workflows) uses the fields below.
  bool loaded = false;
  std::int64_t generation = 0;
  std::vector<Callback<Workflow&>> awaiting_load;
  int pins = 0;
  LruList<Workflow>::Position lru_position;
  Alarm alarm;
  TimePoint alarm_time = kNever;
};

// Memory limits, by Run::Footprint, for the cached workflows that no worker is busy with.
struct CacheLimits {
  std::size_t idle_bytes = 8 << 20;      // For workflows without tasks.
  std::size_t waiting_bytes = 32 << 20;  // For workflows with tasks.
};

// The cache of workflows, and the one place where a transition's effects are carried out. An idle workflow
// may be evicted, and is loaded again by its next call, or shortly before its next timer. A workflow whose
// tasks all wait for a worker may be parked: evicted, with a stored row for each class of those tasks. A
// parked workflow is also loaded again when a worker can take its tasks; see Backlog.
class Workflows {
 public:
  // Without `limits`, nothing is evicted, and so nothing need be looked for in the store.
  Workflows(Loop& loop, Store& store, Committer& committer, Requests& requests, Outbox& outbox,
            Dispatcher& dispatcher, RandomSource random, std::optional<CacheLimits> limits);

  // Loads every workflow that has tasks and is not parked, and then calls `done`.
  void Recover(Callback<> done);

  // Offers once more the tasks of the queues for which `lost` holds.
  void OfferAgain(const std::function<bool(const std::string& space, const std::string& task_queue)>& lost);

  [[nodiscard]] std::size_t Size() const { return cached_.size(); }
  // Called with each class of tasks that a run has been parked with, once the parking is stored.
  std::function<void(const TaskClass&)> on_parked;

  // Calls `use` when the workflow is in memory, which may be at once. Calls keep their order.
  void With(const WorkflowKey& key, Callback<Workflow&> use);

  // Runs `decide` on the current run and carries out the effects.
  void Change(Workflow& workflow, Callback<Transition&> decide);

  // Makes a new current run, whose first events `start` records.
  void Begin(Workflow& workflow, Callback<Transition&> start);

  // Deletes all the workflow's runs, which must have closed.
  void Delete(Workflow& workflow);
  // Deletes one closed run, without loading it.
  void Discard(const RunFilter& run);

  // A pinned workflow is not evicted, so a reference to it stays valid.
  void Pin(Workflow& workflow);
  void Unpin(Workflow& workflow);
  void PinUntilCommit(Workflow& workflow);

 private:
  void OnLoaded(Workflow& workflow, Loaded loaded);
  void Activate(Workflow& workflow);
  void NoteUpdates(Workflow& workflow, const std::vector<UpdateStatusChange>& updates);
  void Dispatch(Effects effects);
  void OnClosed(Workflow& workflow);
  void DropRun(Workflow& workflow);
  void SetAlarm(Workflow& workflow);

  // In eviction.cc.
  void LoadWaking(TimePoint from, Callback<> done);
  void LoadEach(std::deque<WorkflowKey> keys, Callback<> done);
  [[nodiscard]] bool DueSoon(const Run& run) const;
  void Park(Workflow& workflow);
  void Unpark(Workflow& workflow);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Requests& requests_;
  Outbox& outbox_;
  Dispatcher& dispatcher_;
  RandomSource random_;
  std::optional<CacheLimits> limits_;
  LruList<Workflow> idle_;
  LruList<Workflow> waiting_;
  std::map<WorkflowKey, Workflow> cached_;
  Alarm scan_;
};

}  // namespace swarmflow::history
