#pragma once

#include "common/contracts/link.h"

namespace swarmflow::server {

// One end of a stream within a process. A `Executor` runs each delivery later, and in order.
template <class Out, class In>
class PipeEnd final : public Link<Out> {
 public:
  using Executor = std::function<void(Callback<>)>;
  using Other = PipeEnd<In, Out>;

  explicit PipeEnd(Executor carrier) : carrier_(std::move(carrier)) {}

  // Opens a pipe and returns its near end. `accept` gets the far end at once, and returns its Receiver.
  template <class Accept>
  static std::shared_ptr<PipeEnd> Open(Executor out, Executor back, Receiver<In> receiver, Accept accept) {
    const auto near = std::make_shared<PipeEnd>(std::move(out));
    const auto far = std::make_shared<Other>(std::move(back));
    near->other_ = far;
    far->other_ = near;
    near->receiver_ = std::make_shared<Receiver<In>>(std::move(receiver));
    auto listener = std::make_shared<Receiver<Out>>(accept(far));
    if (far->other_) far->receiver_ = std::move(listener);
    return near;
  }

  void Send(Out message) override {
    if (!other_) return;
    carrier_([other = other_, message = std::move(message)] mutable {
      if (const auto receiver = other->receiver_) receiver->on_message(std::move(message));
    });
  }

  void Close(const Error& reason) override {
    if (!other_) return;
    carrier_([other = std::move(other_), reason] { other->Break(reason); });
    receiver_.reset();
  }

  // Tells this end that the stream is over.
  void Break(const Error& reason) {
    other_.reset();
    if (const auto receiver = std::move(receiver_)) receiver->on_end(reason);
  }

 private:
  friend Other;

  Executor carrier_;
  std::shared_ptr<Other> other_;
  std::shared_ptr<Receiver<In>> receiver_;  // Shared, so that a callback may close this end while it runs.
};

}  // namespace swarmflow::server
