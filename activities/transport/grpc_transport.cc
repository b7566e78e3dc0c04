#include <condition_variable>
#include <deque>
#include <format>
#include <thread>

#include "activities/transport/transport.h"
#include "common/net/rpc.h"
#include "swarmflow/v1/tensor.grpc.pb.h"

namespace swarmflow::training {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{1} << 20;
constexpr std::uint64_t kMaxTensorBytes = std::uint64_t{16} << 30;
constexpr int kMaxTensorsInMessage = 8;
// A connection that broke once is worth a second try; a dead peer is the workflow's to deal with.
constexpr int kSendAttempts = 2;
constexpr std::chrono::seconds kPingPatience{3};

bool WriteMessage(auto& stream, const TensorMessage& message) {
  v1::TensorChunk chunk;
  *chunk.mutable_header() = message.header;
  for (const std::string& tensor : message.tensors) chunk.mutable_header()->add_sizes(tensor.size());
  for (const std::string_view tensor : message.tensors) {
    // An empty tensor, such as a frozen layer's state, has a chunk too.
    for (std::size_t offset = 0; offset == 0 || offset < tensor.size(); offset += kChunkBytes) {
      chunk.set_data(tensor.substr(offset, kChunkBytes));
      if (!stream.Write(chunk)) return false;
      chunk.clear_header();
    }
  }
  return true;
}

// `chunk` is the message's first.
bool ReadMessage(auto& stream, v1::TensorChunk& chunk, TensorMessage& message) {
  message.header = chunk.header();
  if (message.header.sizes().empty() || message.header.sizes_size() > kMaxTensorsInMessage) return false;
  for (const std::uint64_t size : message.header.sizes()) {
    if (size > kMaxTensorBytes || (!message.tensors.empty() && !stream.Read(&chunk))) return false;
    std::string& tensor = message.tensors.emplace_back(std::move(*chunk.mutable_data()));
    tensor.reserve(size);
    while (tensor.size() < size && stream.Read(&chunk)) tensor += chunk.data();
    if (tensor.size() != size) return false;
  }
  return true;
}

class GrpcPeer final : public Peer {
 public:
  GrpcPeer(Address address, const Credentials& credentials)
      : address_(std::move(address)),
        credentials_(credentials),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  void Send(TensorMessage message, Sent sent) override {
    {
      const std::scoped_lock lock(mutex_);
      queue_.push_back({std::move(message), std::move(sent)});
    }
    wake_.notify_one();
  }

 private:
  struct Outgoing {
    TensorMessage message;
    Sent sent;
  };

  using Stream = grpc::ClientReaderWriter<v1::TensorChunk, v1::Receipt>;

  void Run(const std::stop_token& stop) {
    for (int failures = 0; !stop.stop_requested();) {
      Outgoing* next = WaitForMessage(stop);
      if (next == nullptr) return;
      grpc::ClientContext context;
      const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
      const auto stub = v1::Tensors::NewStub(OpenChannel(address_, credentials_));
      const std::unique_ptr<Stream> stream = stub->Deliver(&context);
      for (v1::Receipt receipt;
           next != nullptr && WriteMessage(*stream, next->message) && stream->Read(&receipt);
           next = WaitForMessage(stop)) {
        failures = 0;
        Retire(receipt.refusal().empty()
                   ? ""
                   : std::format("{} refused a tensor: {}", address_.ToString(), receipt.refusal()));
      }
      context.TryCancel();
      std::ignore = stream->Finish();
      if (stop.stop_requested() || ++failures < kSendAttempts) continue;
      failures = 0;
      Retire(std::format("the stage at {} cannot be reached", address_.ToString()));
    }
  }

  // The first in the queue stays there, and in place, until it is retired.
  Outgoing* WaitForMessage(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, stop, [this] { return !queue_.empty(); });
    return stop.stop_requested() ? nullptr : &queue_.front();
  }

  void Retire(const std::string& error) {
    std::unique_lock lock(mutex_);
    const Outgoing done = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    done.sent(error);
  }

  const Address address_;
  const Credentials& credentials_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Outgoing> queue_;
  std::jthread thread_;
};

class TensorService final : public v1::Tensors::Service {
 public:
  explicit TensorService(Transport::Handlers handlers) : handlers_(std::move(handlers)) {}

 private:
  grpc::Status Deliver(grpc::ServerContext* /*context*/,
                       grpc::ServerReaderWriter<v1::Receipt, v1::TensorChunk>* stream) override {
    for (v1::TensorChunk chunk; stream->Read(&chunk);) {
      TensorMessage message;
      if (!ReadMessage(*stream, chunk, message))
        return {grpc::INVALID_ARGUMENT, "the chunks do not match the message's header"};
      v1::Receipt receipt;
      receipt.set_refusal(handlers_.receive(std::move(message)));
      if (!stream->Write(receipt)) break;
    }
    return grpc::Status::OK;
  }

  grpc::Status Fetch(grpc::ServerContext* /*context*/, const v1::FetchRequest* request,
                     grpc::ServerWriter<v1::TensorChunk>* stream) override {
    const std::optional<std::vector<TensorMessage>> messages = handlers_.fetch(*request);
    if (!messages) return {grpc::NOT_FOUND, "it does not hold that layer"};
    const bool sent = std::ranges::all_of(
        *messages, [&](const TensorMessage& each) { return WriteMessage(*stream, each); });
    return sent ? grpc::Status::OK : grpc::Status::CANCELLED;
  }

  grpc::Status Ping(grpc::ServerContext* /*context*/, const v1::PingRequest* /*request*/,
                    v1::PingResponse* response) override {
    response->set_instance(handlers_.instance);
    return grpc::Status::OK;
  }

  const Transport::Handlers handlers_;
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(Address& address, const Credentials& credentials, Handlers handlers)
      : credentials_(credentials.cert.empty()
                         ? Credentials{.trusts_any_account = credentials.trusts_any_account}
                         : credentials),
        service_(std::move(handlers)),
        server_(address, {&service_}, credentials_,
                !credentials_.cert.empty()        ? Callers::kWithCertificate
                : credentials_.trusts_any_account ? Callers::kAnyone
                                                  : Callers::kOwnAccount) {}

  std::unique_ptr<Peer> Connect(const std::string& address) override {
    return std::make_unique<GrpcPeer>(Address::Parse(address), credentials_);
  }

  std::expected<std::vector<TensorMessage>, std::string> Fetch(const std::string& address,
                                                               const v1::FetchRequest& request,
                                                               const std::stop_token& stop) override {
    grpc::ClientContext context;
    const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
    const auto stub = StubFor(address);
    const auto stream = stub->Fetch(&context, request);
    std::vector<TensorMessage> messages;
    bool whole = true;
    for (v1::TensorChunk chunk; whole && stream->Read(&chunk);)
      whole = ReadMessage(*stream, chunk, messages.emplace_back());
    if (!whole) context.TryCancel();
    const grpc::Status status = stream->Finish();
    if (status.ok() && whole) return messages;
    return std::unexpected(Reason(status));
  }

  std::expected<std::string, std::string> Ping(const std::string& address) override {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kPingPatience);
    v1::PingResponse response;
    const grpc::Status status = StubFor(address)->Ping(&context, {}, &response);
    if (status.ok()) return response.instance();
    return std::unexpected(Reason(status));
  }

 private:
  [[nodiscard]] std::unique_ptr<v1::Tensors::Stub> StubFor(const std::string& address) const {
    return v1::Tensors::NewStub(OpenChannel(Address::Parse(address), credentials_));
  }

  // gRPC's messages end in their cause.
  static std::string Reason(const grpc::Status& status) {
    const std::string& message = status.error_message();
    if (status.error_code() == grpc::UNIMPLEMENTED) return "what answers there is not a worker";
    if (message.empty()) return "its answer was cut short";
    const std::size_t last = message.rfind(": ");
    return message.substr(last == std::string::npos ? 0 : last + 2);
  }

  const Credentials credentials_;
  TensorService service_;
  RpcServer server_;
};

}  // namespace

std::unique_ptr<Transport> MakeGrpcTransport(Address& address, const Credentials& credentials,
                                             Transport::Handlers handlers) {
  return std::make_unique<GrpcTransport>(address, credentials, std::move(handlers));
}

}  // namespace swarmflow::training
