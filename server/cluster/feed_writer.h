#pragma once

#include "common/contracts/limits.h"
#include "common/contracts/link.h"
#include "common/loop/loop.h"

namespace swarmflow::server {

// The sending side of a feed, the stream between a history and a matching service. The writer batches items
// into messages, and closes the link when it is destroyed.
template <class Message>
class FeedWriter {
 public:
  FeedWriter(Loop& loop, std::shared_ptr<Link<Message>> link)
      : loop_(loop), state_(std::make_shared<State>(std::move(link))) {}
  FeedWriter(const FeedWriter&) = delete;
  FeedWriter& operator=(const FeedWriter&) = delete;
  ~FeedWriter() { state_->link->Close({Code::kUnavailable, "the feed was closed"}); }

  // Adds an item that will hold about `bytes`. The item is sent before the end of the turn, so that within
  // one process a task can start in the commit that schedules it.
  Message::Item& Add(std::size_t bytes) {
    if (state_->bytes >= kBatchBytes) state_->Flush();
    if (state_->gathered.items().empty()) loop_.Defer([state = state_] { state->Flush(); });
    state_->bytes += bytes;
    return *state_->gathered.add_items();
  }

 private:
  struct State {
    void Flush() {
      bytes = 0;
      if (!gathered.items().empty()) link->Send(std::exchange(gathered, {}));
    }

    std::shared_ptr<Link<Message>> link;
    Message gathered;
    std::size_t bytes = 0;
  };

  Loop& loop_;
  std::shared_ptr<State> state_;
};

}  // namespace swarmflow::server
