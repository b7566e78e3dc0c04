#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/client_callback.h>

#include <deque>

#include "common/contracts/link.h"
#include "common/loop/threaded_loop.h"
#include "server/api/status.h"

namespace swarmflow::server {

// The code that both ends of a gRPC stream share. The link's state is used only within the loop's turns; gRPC
// never calls a reaction from within Start* or Finish. The link keeps itself alive until gRPC is done.
template <class Reactor, class Out, class In>
class GrpcLink : public Reactor, public Link<Out> {
 public:
  explicit GrpcLink(ThreadedLoop& loop) : loop_(loop) {}

  void Send(Out message) override {
    if (closed_) return;
    outgoing_.push_back(std::move(message));
    if (outgoing_.size() == 1) this->StartWrite(&outgoing_.front());
  }

 protected:
  // The other end has finished, or the stream has broken.
  virtual void OnNoMoreReads() = 0;

  void Read() { this->StartRead(&incoming_); }

  // NOLINTBEGIN(readability-identifier-naming): these are private to the two classes below.
  ThreadedLoop& loop_;
  std::shared_ptr<GrpcLink> self_;
  Receiver<In> receiver_;
  std::deque<Out>
      outgoing_;  // The first is being written. A peer that does not read is dropped by keep-alive.
  bool closed_ = false;
  // NOLINTEND(readability-identifier-naming)

 private:
  void OnReadDone(bool ok) override {
    loop_.Turn([&] {
      if (closed_) return;
      if (!ok) {
        OnNoMoreReads();
        return;
      }
      receiver_.on_message(std::exchange(incoming_, {}));
      if (!closed_) Read();
    });
  }

  // A failed write needs nothing of its own, because the pending read fails too.
  void OnWriteDone(bool ok) override {
    loop_.Turn([&] {
      if (!ok || closed_) return;
      outgoing_.pop_front();
      if (!outgoing_.empty()) this->StartWrite(&outgoing_.front());
    });
  }

  In incoming_;
};

template <class Out, class In>
class ServerLink final : public GrpcLink<grpc::ServerBidiReactor<In, Out>, Out, In> {
 public:
  ServerLink(ThreadedLoop& loop, grpc::CallbackServerContext& context)
      : ServerLink::GrpcLink(loop), context_(context) {}

  // `accept` runs in a turn. It gets the link, and returns the link's Receiver.
  template <class Accept>
  static ServerLink* Serve(ThreadedLoop& loop, grpc::CallbackServerContext& context, Accept accept) {
    const auto link = std::make_shared<ServerLink>(loop, context);
    loop.Turn([&] {
      link->self_ = link;
      link->receiver_ = accept(link);
      if (!link->closed_) link->Read();
    });
    return link.get();
  }

  void Close(const Error& reason) override {
    if (std::exchange(this->closed_, true)) return;
    if (!this->outgoing_.empty()) context_.TryCancel();  // A frozen peer would never let the write finish.
    this->Finish(ToStatus(reason));
  }

 private:
  void OnNoMoreReads() override {
    const Error reason{Code::kUnavailable, "the connection closed"};
    Close(reason);
    this->receiver_.on_end(reason);
  }

  void OnDone() override {
    std::shared_ptr<void> last;
    this->loop_.Turn([&] {
      last = std::move(this->self_);
      this->receiver_ = {};
    });
  }

  grpc::CallbackServerContext& context_;
};

template <class Out, class In>
class ClientLink final : public GrpcLink<grpc::ClientBidiReactor<Out, In>, Out, In> {
 public:
  // `explain` makes the reason for the stream's end. It runs in a turn, once, however the stream ended.
  ClientLink(ThreadedLoop& loop, grpc::ClientContext& context,
             std::move_only_function<Error(const grpc::Status&)> explain)
      : ClientLink::GrpcLink(loop), context_(context), explain_(std::move(explain)) {}

  // Call it once the stub has been given this reactor.
  void Begin(const std::shared_ptr<ClientLink>& self, Receiver<In> receiver) {
    this->self_ = self;
    this->receiver_ = std::move(receiver);
    this->AddHold();
    this->Read();
    this->StartCall();
  }

  void Close(const Error& /*reason*/) override {
    silenced_ = true;
    if (this->closed_) return;
    context_.TryCancel();
    OnNoMoreReads();
  }

 private:
  void OnNoMoreReads() override {
    this->closed_ = true;
    this->RemoveHold();
  }

  void OnDone(const grpc::Status& status) override {
    std::shared_ptr<void> last;
    this->loop_.Turn([&] {
      last = std::move(this->self_);
      const Error reason = std::exchange(explain_, nullptr)(status);
      if (!silenced_) this->receiver_.on_end(reason);
      this->receiver_ = {};
    });
  }

  grpc::ClientContext& context_;
  std::move_only_function<Error(const grpc::Status&)> explain_;
  bool silenced_ = false;
};

}  // namespace swarmflow::server
