#include "server/worker_stream.h"

#include <deque>

#include "server/status.h"

namespace swarmflow::server {
namespace {

// Its state belongs to the loop's turns. gRPC never calls a reaction from within Start* or Finish.
class WorkerStream final : public grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>,
                           public matching::Link {
 public:
  WorkerStream(EngineSlot& slot, grpc::CallbackServerContext& context) : slot_(slot), context_(context) {}

  void Begin(std::shared_ptr<WorkerStream> self) {
    self_ = std::move(self);
    StartRead(&incoming_);
  }

  void Send(pb::ToWorker message) override {
    if (closed_) return;
    outgoing_.push_back(std::move(message));
    if (outgoing_.size() == 1) StartWrite(&outgoing_.front());
  }

  void Close(const Error& reason) override {
    if (std::exchange(closed_, true)) return;
    if (!outgoing_.empty()) context_.TryCancel();  // A frozen worker would never let the write finish.
    Finish(ToStatus(reason));
  }

 private:
  void OnReadDone(bool ok) override {
    slot_.loop.Turn([&] {
      if (closed_) return;
      if (slot_.engine == nullptr) {
        Close(slot_.Absence());
      } else if (!ok) {
        slot_.engine->Matching().Disconnect(*this);
        Close({Code::kUnavailable, "the connection closed"});
      } else {
        Handle(*slot_.engine, std::exchange(incoming_, {}));
        if (!closed_) StartRead(&incoming_);
      }
    });
  }

  void Handle(Engine& engine, pb::FromWorker message) {
    if (std::exchange(greeted_, true)) {
      engine.Matching().Receive(*this, std::move(message));
    } else {
      engine.Connect(self_, std::move(*message.mutable_hello()));
    }
  }

  // A failed write needs nothing of its own, because the pending read fails too.
  void OnWriteDone(bool ok) override {
    slot_.loop.Turn([&] {
      if (!ok || closed_) return;
      outgoing_.pop_front();
      if (!outgoing_.empty()) StartWrite(&outgoing_.front());
    });
  }

  void OnDone() override {
    std::shared_ptr<WorkerStream> last;
    slot_.loop.Turn([&] { last = std::move(self_); });
  }

  EngineSlot& slot_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<WorkerStream> self_;
  pb::FromWorker incoming_;
  std::deque<pb::ToWorker> outgoing_;  // The first is being written. The worker's slots bound it.
  bool greeted_ = false;
  bool closed_ = false;
};

}  // namespace

grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* ServeWorker(EngineSlot& slot,
                                                                   grpc::CallbackServerContext& context) {
  const auto stream = std::make_shared<WorkerStream>(slot, context);
  stream->Begin(stream);
  return stream.get();
}

}  // namespace swarmflow::server
