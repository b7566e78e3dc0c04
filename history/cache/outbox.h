#pragma once

#include <deque>
#include <memory>

#include "history/cache/committer.h"

namespace swarmflow::history {

// Messages from runs and schedules to workflows. Each is repeated, across crashes too, until its receiver
// has answered. Those from one sender to one workflow arrive in order.
class Outbox {
 public:
  class Sender {
   public:
    virtual ~Sender() = default;
    // Takes effect once, however often it is called. After kUnavailable or kResourceExhausted it is called
    // again.
    virtual void Deliver(const pb::Message& message, Reply<pb::RunReference> reply) = 0;
    // Tells the sender. Calls `staged` once that change, if there is one, has been staged.
    virtual void Acknowledge(const pb::Message& message, Result<pb::RunReference> receipt,
                             Callback<> staged) = 0;
  };

  Outbox(Loop& loop, Committer& committer, Sender& sender)
      : loop_(loop), committer_(committer), sender_(sender) {}

  // Stages the message, and delivers it after the commit.
  void Send(pb::Message message);
  // Delivers one that is stored already.
  void Resume(pb::Message message);

 private:
  struct Line {
    explicit Line(Loop& loop) : retry(loop) {}
    std::deque<pb::Message> messages;  // The first is on its way.
    Duration pause{};
    Alarm retry;
  };
  using Lines = std::map<std::pair<WorkflowKey, std::string>, Line>;

  void DeliverFirst(Lines::iterator line);
  void OnAnswer(Lines::iterator line, Result<pb::RunReference> receipt);

  Loop& loop_;
  Committer& committer_;
  Sender& sender_;
  Lines lines_;
  // A reply that is dropped when the engine is torn down may be dropped after we are.
  std::shared_ptr<Outbox*> self_ = std::make_shared<Outbox*>(this);
};

}  // namespace swarmflow::history
