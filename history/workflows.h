#pragma once

#include <list>
#include <map>
#include <optional>

#include "common/dispatch.h"
#include "common/loop.h"
#include "common/random.h"
#include "history/committer.h"
#include "history/queries.h"

namespace swarmflow::history {

// What the history service has in memory for one workflow id. It may be ahead of the store, so
// nothing that is read from it may leave the process before Committer::AfterCommit.
struct Workflow {
  struct Watcher {
    Watcher(Reply<pb::AwaitWorkflowResponse> answer, Loop& loop) : reply(std::move(answer)), expiry(loop) {}

    Reply<pb::AwaitWorkflowResponse> reply;
    Alarm expiry;
  };

  Workflow(WorkflowKey workflow_key, Loop& loop) : key(std::move(workflow_key)), queries(loop), alarm(loop) {}

  const WorkflowKey key;
  std::optional<Run> run;                                   // The current run, if there has ever been one.
  std::map<std::string, std::string> uncommitted_requests;  // Request id to run id.
  std::list<Watcher> watchers;                              // Wait for the chain of runs to end.
  Queries queries;

  // The rest is the cache's own.
  bool loaded = false;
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
  Workflows(Loop& loop, Store& store, RandomSource random, std::size_t idle_capacity);

  // Loads every workflow that has tasks, offers them to `dispatcher`, and then calls `done`.
  void Recover(Dispatcher& dispatcher, Callback<> done);

  // Calls `use` when the workflow is in memory, which may be at once. Calls keep their order.
  void With(const WorkflowKey& key, Callback<Workflow&> use);

  // Runs `decide` on the current run and carries out the effects.
  void Change(Workflow& workflow, Callback<Transition&> decide);

  // Makes a new current run, whose first events `start` records.
  void Begin(Workflow& workflow, Callback<Transition&> start);

  // A pinned workflow is not evicted, so a reference to it stays valid.
  void Pin(Workflow& workflow);
  void Unpin(Workflow& workflow);

  Committer& Commits() { return committer_; }

  template <class T>
  void AnswerAfterCommit(Reply<T> reply, std::type_identity_t<Result<T>> answer) {
    committer_.AfterCommit(
        [reply = std::move(reply), answer = std::move(answer)] mutable { reply(std::move(answer)); });
  }

 private:
  void OnLoaded(Workflow& workflow, std::optional<Run> run);
  void Dispatch(Effects effects);
  void OnClosed(Workflow& workflow);
  void SetAlarm(Workflow& workflow);
  void LoadWaking(TimePoint from, Callback<> done);

  Loop& loop_;
  Store& store_;
  RandomSource random_;
  std::size_t idle_capacity_;
  Dispatcher* dispatcher_ = nullptr;
  Committer committer_;
  std::map<WorkflowKey, Workflow> cached_;
  std::list<Workflow*> idle_;  // Least recently used first.
  Alarm scan_;
};

}  // namespace swarmflow::history
