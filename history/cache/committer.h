#pragma once

#include <vector>

#include "common/loop/loop.h"
#include "history/machine/transition.h"
#include "history/store.h"

namespace swarmflow::history {

// Group commit. While the store writes one batch, the next batch gathers every change that is made. Nothing
// waits for a timer: an idle store gets a change at the end of the turn that made it.
class Committer {
 public:
  Committer(Loop& loop, Store& store) : loop_(loop), store_(store) {}

  // Adds the events and bookkeeping of `effects`, and the run's row if `row_changed`.
  void Stage(const Run& run, Effects& effects, bool row_changed);
  // Adds the row of a run that has been parked or unparked, and the queues that it is parked on.
  void StageBacklog(const Run& run, QueueWaits waits);
  void StageDiscard(const WorkflowKey& key, const std::string& run_id);
  // Deletes `newest`, which has closed, and every run of its workflow before it.
  void StageDeletion(const Run& newest);
  // The batch that is being gathered, for the caller to add to.
  Batch& OpenBatch();

  // Calls `done` once all that has been staged is durable, and never before returning. Callbacks run in
  // the order in which they were added.
  void AfterCommit(Callback<> done);

  // Like AfterCommit, but also waits until the store has confirmed, at some time after this call, that this
  // server still holds the shard lease. So a former owner cannot answer from stale memory.
  void AfterConfirmation(Callback<> done) {
    OpenBatch().confirm = true;
    AfterCommit(std::move(done));
  }

  template <class T>
  void AnswerAfterCommit(Reply<T> reply, std::type_identity_t<Result<T>> answer) {
    AfterConfirmation(
        [reply = std::move(reply), answer = std::move(answer)] mutable { reply(std::move(answer)); });
  }

 private:
  RunChange& ChangeOf(const Run& run);
  void FlushSoon();
  void Flush();

  Loop& loop_;
  Store& store_;
  Batch open_;
  std::vector<Callback<>> after_open_;
  std::vector<Callback<>> after_sent_;
  bool sent_ = false;
  bool flush_planned_ = false;
};

}  // namespace swarmflow::history
