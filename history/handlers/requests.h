#pragma once

#include "history/cache/committer.h"

namespace swarmflow::history {

// Remembers the answer to each call that has changed something, so that a repeat changes nothing.
class Requests {
 public:
  Requests(Store& store, Committer& committer) : store_(store), committer_(committer) {}

  // `done` gets the answer as of the moment at which it runs, committed or not.
  void Find(const RequestKey& key, Callback<std::optional<pb::Answer>> done);
  // Call it in the turn that stages the change.
  void Record(const RequestKey& key, pb::Answer answer);

  // Gives the `first` answer that Find found, or else that of `mutate`, after the commit. A refusal has
  // changed nothing, and is not remembered.
  void Answer(const RequestKey& key, const std::optional<pb::Answer>& first, Reply<pb::RunReference> reply,
              const std::function<Result<pb::RunReference>()>& mutate);

 private:
  struct Uncommitted {
    pb::Answer answer;
    int writes = 0;
  };

  Store& store_;
  Committer& committer_;
  std::map<RequestKey, Uncommitted> uncommitted_;
};

// Ids of different kinds never meet, whatever callers choose. A message's id begins with "message/".
inline RequestKey CallKey(WorkflowKey workflow, const std::string& id) {
  return {std::move(workflow), "call/" + id};
}
inline RequestKey UpdateKey(WorkflowKey workflow, const std::string& id) {
  return {std::move(workflow), "update/" + id};
}
inline RequestKey ScheduleKey(WorkflowKey schedule, const std::string& id) {
  return {std::move(schedule), "schedule/" + id};
}

inline pb::RunReference ReferenceTo(const Run& run, bool started = false) {
  pb::RunReference reference;
  reference.set_run_id(run.run_id);
  reference.set_chain_id(run.ChainId());
  reference.set_started(started);
  return reference;
}

}  // namespace swarmflow::history
