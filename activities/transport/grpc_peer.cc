#include "activities/transport/grpc_peer.h"

#include <condition_variable>
#include <deque>
#include <thread>
#include "activities/transport/chunks.h"
#include "swarmflow/v1/tensor.grpc.pb.h"

namespace swarmflow::training {
namespace {

// A connection that broke once is worth a second try; a dead peer is the workflow's to deal with.
constexpr int kAttempts = 2;
// A stream that lasts longer than any attempt to connect has worked, even if it has carried nothing.
constexpr std::chrono::seconds kProvenTime{30};

// One thread writes the queue's messages, as fast as HTTP/2's flow control lets it. Another reads their
// receipts, and so is the first to know when the connection closes.
class GrpcPeer final : public Peer {
 public:
  GrpcPeer(Address address, const Credentials& credentials, Sent lost)
      : address_(std::move(address)),
        credentials_(credentials),
        lost_(std::move(lost)),
        reader_([this](const std::stop_token& stop) { Run(stop); }) {}

  void Send(TensorMessage message, Sent sent) override {
    {
      const std::scoped_lock lock(mutex_);
      queue_.push_back(std::make_shared<Queued>(std::move(message), std::move(sent)));
    }
    wake_.notify_all();
  }

 private:
  struct Queued {
    TensorMessage message;
    Sent sent;
  };
  using Stream = grpc::ClientReaderWriter<v1::TensorChunk, v1::Receipt>;

  void Run(const std::stop_token& stop) {
    for (int failures = 0; failures < kAttempts && !stop.stop_requested();) {
      const auto began = std::chrono::steady_clock::now();
      const bool carried = ServeStream(stop);
      failures = carried || std::chrono::steady_clock::now() - began > kProvenTime ? 1 : failures + 1;
    }
    const std::string error = std::format("the stage at {} cannot be reached", address_.ToString());
    if (!stop.stop_requested()) lost_(error);
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [this] { return !queue_.empty(); }) && !stop.stop_requested())
      Retire(lock, error);
  }

  // Sends all that has no receipt yet, until the stream ends. Says whether any receipt came.
  bool ServeStream(const std::stop_token& stop) {
    grpc::ClientContext context;
    const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
    const auto stub = v1::Tensors::NewStub(OpenChannel(address_, credentials_));
    const std::unique_ptr<Stream> stream = stub->Deliver(&context);
    bool carried = false;
    {
      const std::jthread writer([&](const std::stop_token& ended) { Write(*stream, ended); });
      for (v1::Receipt receipt; stream->Read(&receipt) && !stop.stop_requested(); carried = true) {
        std::unique_lock lock(mutex_);
        if (begun_ == 0) break;  // What answers there is not a worker.
        --begun_;
        Retire(lock, receipt.refusal().empty()
                         ? ""
                         : std::format("{} refused a tensor: {}", address_.ToString(), receipt.refusal()));
      }
      context.TryCancel();
    }
    begun_ = 0;
    std::ignore = stream->Finish();
    return carried;
  }

  void Write(Stream& stream, const std::stop_token& ended) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, ended, [this] { return begun_ < queue_.size(); })) {
      const std::shared_ptr<const Queued> next = queue_[begun_++];
      lock.unlock();
      if (!WriteMessage(stream, next->message)) return;
      lock.lock();
    }
  }

  void Retire(std::unique_lock<std::mutex>& lock, const std::string& error) {
    const Sent sent = std::move(queue_.front()->sent);
    queue_.pop_front();
    lock.unlock();
    sent(error);
    lock.lock();
  }

  const Address address_;
  const Credentials& credentials_;
  const Sent lost_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::shared_ptr<Queued>> queue_;  // A message stays until its receipt has come.
  std::size_t begun_ = 0;                      // How many of those the current stream has been given.
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<Peer> ConnectToPeer(Address address, const Credentials& credentials, Peer::Sent lost) {
  return std::make_unique<GrpcPeer>(std::move(address), credentials, std::move(lost));
}

}  // namespace swarmflow::training
