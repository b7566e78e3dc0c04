#pragma once

#include <list>
#include <map>
#include <optional>

#include "common/dispatch.h"
#include "common/loop.h"
#include "common/random.h"
#include "history/outbox.h"
#include "history/queries.h"
#include "history/requests.h"
#include "history/updates.h"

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
  std::list<Watcher> watchers;  // Wait for the chain of runs to end.
  Queries queries;
  Updates updates;
  int resets = 0;  // Those that are reading its history. Signals wait for them.

  // The rest is the cache's own.
  bool loaded = false;
  std::int64_t generation = 0;
  std::vector<Callback<Workflow&>> awaiting_load;
  int pins = 0;
  std::optional<std::list<Workflow*>::iterator> idle_position;
  Alarm alarm;
  TimePoint alarm_time = kNever;
};

// The cache of workflows, and the one place where a transition's effects are carried out. A workflow
// with tasks stays in memory. An idle one may be evicted, and is loaded again by its next call, or
// shortly before its next timer.
class Workflows {
 public:
  // Without an `idle_capacity`, nothing is evicted, and so nothing need be looked for in the store.
  Workflows(Loop& loop, Store& store, Committer& committer, Requests& requests, Outbox& outbox,
            RandomSource random, std::optional<std::size_t> idle_capacity);

  // Loads every workflow that has tasks, offers them to `dispatcher`, and then calls `done`.
  void Recover(Dispatcher& dispatcher, Callback<> done);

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
  void OnLoaded(Workflow& workflow, std::optional<Run> run);
  void NoteUpdates(Workflow& workflow, const std::vector<UpdateNews>& updates);
  void Dispatch(Effects effects);
  void OnClosed(Workflow& workflow);
  void DropRun(Workflow& workflow);
  void SetAlarm(Workflow& workflow);
  void LoadWaking(TimePoint from, Callback<> done);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Requests& requests_;
  Outbox& outbox_;
  RandomSource random_;
  std::optional<std::size_t> idle_capacity_;
  Dispatcher* dispatcher_ = nullptr;
  std::map<WorkflowKey, Workflow> cached_;
  std::list<Workflow*> idle_;  // Least recently used first.
  Alarm scan_;
};

}  // namespace swarmflow::history
