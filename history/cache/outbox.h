#pragma once

#include <deque>
#include <memory>

#include "history/cache/committer.h"

namespace swarmflow::history {

// Delivers messages from runs and schedules to workflows. Each message is retried, across crashes too, until
// its receiver has answered. Messages from one sender to one workflow arrive in order.
class Outbox {
 public:
  class Sender {
   public:
    virtual ~Sender() = default;
    // Delivers the message, which takes effect once however often it is delivered. The outbox calls this
    // again after kUnavailable or kResourceExhausted.
    virtual void Deliver(const pb::Message& message, Reply<pb::RunReference> reply) = 0;
    // Gives the receipt to the run or schedule that sent the message. Calls `staged` once the resulting
    // change, if there is one, has been staged.
    virtual void Acknowledge(const pb::Message& message, Result<pb::RunReference> receipt,
                             Callback<> staged) = 0;
  };

  Outbox(Loop& loop, Committer& committer, Sender& sender)
      : loop_(loop), committer_(committer), sender_(sender) {}

  // Stages the message, and delivers it after the commit.
  void Send(pb::Message message);
  // Delivers a message that is already stored.
  void Resume(pb::Message message);

 private:
  struct DeliveryQueue {
    explicit DeliveryQueue(Loop& loop) : retry(loop) {}
    std::deque<pb::Message> messages;  // The first message is being delivered.
    Duration pause{};
    Alarm retry;
  };
  using Lines = std::map<std::pair<WorkflowKey, std::string>, DeliveryQueue>;

  void DeliverFirst(Lines::iterator line);
  void OnAnswer(Lines::iterator line, Result<pb::RunReference> receipt);

  Loop& loop_;
  Committer& committer_;
  Sender& sender_;
  Lines lines_;
  // Lets a reply detect that the outbox is gone: engine teardown may drop replies after destroying it.
  std::shared_ptr<Outbox*> self_ = std::make_shared<Outbox*>(this);
};

}  // namespace swarmflow::history
