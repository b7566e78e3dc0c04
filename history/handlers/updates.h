#pragma once

#include <list>

#include "history/cache/committer.h"

namespace swarmflow::history {

// The callers who wait for a workflow's updates. An update is attached to workflow tasks until it is accepted
// or rejected, and nothing of it is stored before it is accepted.
class Updates {
 public:
  using Response = pb::UpdateWorkflowResponse;

  struct Call {
    pb::Update update;
    bool accepted = false;
    bool started = false;  // This call started the chain of runs.
    // If the chain ends before accepting the update, the caller should ask again, which starts another chain.
    bool may_start_again = false;
    TimePoint expiry;
  };

  Updates(Loop& loop, Committer& committer) : loop_(loop), committer_(committer) {}

  // Adds a waiting caller. At `call.expiry` the caller is told to ask again, and `on_expiry` runs.
  void Add(Call call, Reply<Response> reply, Callback<> on_expiry);
  // Attaches the updates that are not yet accepted to a task that is starting.
  void AttachTo(pb::WorkflowTask& task);
  // Notes that a transition has accepted an update, and answers its callers if it has an outcome.
  void Apply(const UpdateStatusChange& news);
  // Rejects the updates that were attached to the task and not accepted, or answers them with `failure` if
  // the task failed. If the run closed, the updates that it did not reach go on waiting.
  void Settle(const pb::Report& report, const std::optional<Error>& failure, bool run_open);
  // Answers every waiting caller, because the chain of runs has ended.
  void Close(const Error& reason);

  [[nodiscard]] std::size_t Size() const { return waiting_.size(); }
  [[nodiscard]] bool NeedTask() const;

 private:
  struct Waiting {
    Waiting(Call made, Reply<Response> answer, Loop& loop)
        : call(std::move(made)), reply(std::move(answer)), expiry(loop) {}
    Call call;
    Reply<Response> reply;
    Alarm expiry;
    bool attached = false;
  };

  // Answers and forgets each caller for whom `answer` has an answer.
  void AnswerEach(const std::function<std::optional<Result<Response>>(Waiting&)>& answer);

  Loop& loop_;
  Committer& committer_;
  std::list<Waiting> waiting_;
};

}  // namespace swarmflow::history
