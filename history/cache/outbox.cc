#include "history/cache/outbox.h"

namespace swarmflow::history {
namespace {

constexpr Duration kFirstRedeliveryPause{50};
constexpr Duration kLongestRedeliveryPause{800};

}  // namespace

void Outbox::Send(pb::Message message) {
  committer_.OpenBatch().sent.push_back(message);
  committer_.AfterCommit([this, message = std::move(message)] mutable { Resume(std::move(message)); });
}

void Outbox::Resume(pb::Message message) {
  const auto [line, added] = lines_.try_emplace({SenderOf(message), message.workflow_id()}, loop_);
  line->second.messages.push_back(std::move(message));
  if (added) DeliverFirst(line);
}

void Outbox::DeliverFirst(Lines::iterator line) {
  auto on_answer = [weak = std::weak_ptr(self_), line](Result<pb::RunReference> receipt) {
    if (const auto self = weak.lock()) (*self)->OnAnswer(line, std::move(receipt));
  };
  sender_.Deliver(line->second.messages.front(), Reply<pb::RunReference>(on_answer));
}

void Outbox::OnAnswer(Lines::iterator line, Result<pb::RunReference> receipt) {
  Duration& pause = line->second.pause;
  if (!receipt && IsTransient(receipt.error())) {
    pause = std::clamp(2 * pause, kFirstRedeliveryPause, kLongestRedeliveryPause);
    line->second.retry.Set(loop_.Now() + pause, [this, line] { DeliverFirst(line); });
    return;
  }
  pause = {};
  const pb::Message& message = line->second.messages.front();
  sender_.Acknowledge(message, std::move(receipt), [this, line, &message] {
    committer_.OpenBatch().delivered[message.id()] = SenderOf(message);
    // Send the next message only after the commit. Otherwise a crash could let a refused message be retried
    // after its successor.
    committer_.AfterCommit([this, line] {
      line->second.messages.pop_front();
      if (line->second.messages.empty()) {
        lines_.erase(line);
      } else {
        DeliverFirst(line);
      }
    });
  });
}

}  // namespace swarmflow::history
