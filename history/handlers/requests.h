#pragma once

#include "history/cache/committer.h"

namespace swarmflow::history {

// Remembers the answer to each call that has changed something, so that a repeat changes nothing.
class Requests {
 public:
  Requests(Store& store, Committer& committer) : store_(store), committer_(committer) {}

  // Looks up the request's answer. `done` gets the answer that is current when it runs, committed or not.
  void Find(const RequestKey& key, Callback<std::optional<pb::Answer>> done);
  // Whether an answer for the workflow id has been recorded that the store may not have yet.
  [[nodiscard]] bool HasUncommitted(const WorkflowKey& workflow) const {
    const auto first = uncommitted_.lower_bound({workflow});
    return first != uncommitted_.end() && first->first.workflow == workflow;
  }
  // Records the request's answer. Call this in the turn that stages the change.
  void Record(const RequestKey& key, pb::Answer answer);

  // Replies, after the commit, with the `first` answer that Find found, or else with the result of `mutate`.
  // A refusal has changed nothing, and is not remembered.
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

// The prefixes keep ids of different kinds from colliding, whatever ids callers choose. A message's id
// begins with "message/".
inline RequestKey CallKey(WorkflowKey workflow, const std::string& id) {
  return {std::move(workflow), "call/" + id};
}
inline RequestKey UpdateKey(WorkflowKey workflow, const std::string& id) {
  return {std::move(workflow), "update/" + id};
}
inline RequestKey ScheduleKey(WorkflowKey schedule, const std::string& id) {
  return {std::move(schedule), "schedule/" + id};
}
inline RequestKey BulkKey(WorkflowKey operation) { return {std::move(operation), "bulk/"}; }

inline pb::RunReference ReferenceTo(const Run& run, bool started = false) {
  pb::RunReference reference;
  reference.set_run_id(run.run_id);
  reference.set_chain_id(run.ChainId());
  reference.set_started(started);
  return reference;
}

}  // namespace swarmflow::history
