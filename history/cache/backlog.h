#pragma once

#include "history/cache/workflows.h"

namespace swarmflow::history {

// Brings parked runs back into memory, the oldest first, as fast as workers take their tasks. The backlog
// of a queue that nobody polls costs no memory at all.
class Backlog {
 public:
  Backlog(Loop& loop, Store& store, Committer& committer, Workflows& workflows);

  void SetPolled(const QueueKey& key, bool polled);

 private:
  struct Queue {
    explicit Queue(Loop& loop) : next_look(loop) {}
    bool may_have_parked = true;
    bool fetching = false;
    std::vector<WorkflowKey> fetched;  // The fetched runs that may still be waiting for a worker.
    Alarm next_look;
  };

  void Fetch(const QueueKey& key, Queue& queue);
  void OnFound(const QueueKey& key, const std::vector<WorkflowKey>& found);

  Loop& loop_;
  Store& store_;
  Committer& committer_;
  Workflows& workflows_;
  std::map<QueueKey, Queue> polled_;
};

}  // namespace swarmflow::history
