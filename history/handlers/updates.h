#pragma once

#include <list>

#include "history/cache/committer.h"

namespace swarmflow::history {

// The callers who wait for a workflow's updates. An update rides on workflow tasks until it is accepted
// or rejected, and nothing of it is stored before it is accepted.
class Updates {
 public:
  using Response = pb::UpdateWorkflowResponse;

  struct Call {
    pb::Update update;
    bool accepted = false;
    bool started = false;  // The chain was started for it.
    // If the chain ends before accepting it, the caller should ask again, and so start another.
    bool may_start_again = false;
    TimePoint expiry;
  };

  Updates(Loop& loop, Committer& committer) : loop_(loop), committer_(committer) {}

  // At its expiry the caller is told to ask again, and `on_expiry` runs.
  void Add(Call call, Reply<Response> reply, Callback<> on_expiry);
  // Adds those that are not yet accepted to a task that is starting.
  void AttachTo(pb::WorkflowTask& task);
  // Follows a transition's news.
  void Apply(const UpdateNews& news);
  // Rejects those that rode on the task and were not accepted, or refuses them if it failed. If the
  // run closed, those that it did not come to go on waiting.
  void Settle(const pb::Report& report, const std::optional<Error>& failure, bool run_open);
  // The chain has ended.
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
    bool aboard = false;
  };

  // Answers and forgets each caller for whom `answer` has an answer.
  void AnswerEach(const std::function<std::optional<Result<Response>>(Waiting&)>& answer);

  Loop& loop_;
  Committer& committer_;
  std::list<Waiting> waiting_;
};

}  // namespace swarmflow::history
