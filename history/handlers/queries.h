#pragma once

#include <list>
#include <optional>

#include "common/contracts/dispatch.h"
#include "common/loop/loop.h"

namespace swarmflow::history {

// A workflow's unanswered queries. They are attached to its next workflow task, and are never stored.
class Queries {
 public:
  // Sends a query's answer once the state that it was made from is durable.
  using Answer = std::function<void(Reply<pb::Payload>, Result<pb::Payload>)>;

  explicit Queries(Loop& loop) : loop_(loop) {}

  // Refuses the query if too many wait, or if it has no answer after 10 s; then calls `on_expiry`.
  void Add(pb::Query query, Reply<pb::Payload> reply, TaskClass task, Callback<> on_expiry);

  // Attaches the waiting queries to a task that is starting, and forgets which were on the previous task.
  void AttachTo(pb::WorkflowTask& task);

  // Answers the queries that were attached to the task, from the task's report.
  void Settle(const pb::Report& report, const std::optional<Error>& failure, const Answer& answer);

  void RefuseAll(const Error& reason);

  [[nodiscard]] bool Empty() const { return waiting_.empty(); }

 private:
  struct Waiting {
    Waiting(pb::Query asked, Reply<pb::Payload> answer, Loop& loop);

    pb::Query query;
    Reply<pb::Payload> reply;
    Alarm expiry;
    int index_in_task = -1;  // The query's index in the running task, or -1.
  };

  Loop& loop_;
  std::list<Waiting> waiting_;
};

}  // namespace swarmflow::history
