#include <format>

#include "activities/transport/chunks.h"
#include "activities/transport/grpc_peer.h"
#include "activities/transport/transport.h"
#include "common/metrics.h"
#include "common/net/rpc.h"
#include "swarmflow/v1/tensor.grpc.pb.h"

namespace swarmflow::training {
namespace {

constexpr std::chrono::seconds kPingPatience{3};
// A link is measured with ever more padding, up to this much or until it takes this long.
constexpr std::size_t kMaxPaddingBytes = std::size_t{4} << 20;
constexpr double kLongEnoughSeconds = 0.05;
// A link with shorter round trips is full with a quarter of that, and a recovery waits for its measurement.
constexpr double kShortRoundTripSeconds = 0.001;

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

  grpc::Status Ping(grpc::ServerContext* /*context*/, const v1::PingRequest* request,
                    v1::PingResponse* response) override {
    response->set_instance(handlers_.instance);
    response->mutable_padding()->resize(
        std::min<std::size_t>(request->reply_padding_bytes(), kMaxPaddingBytes));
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

  std::unique_ptr<Peer> Connect(const std::string& address, Peer::Sent lost) override {
    return ConnectToPeer(Address::Parse(address), credentials_, std::move(lost));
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

  std::expected<v1::LinkSpeed, std::string> Measure(const std::string& address) override {
    const auto stub = StubFor(address);
    grpc::Status status;
    const auto seconds_for = [&](std::size_t sent, std::size_t received) {
      v1::PingRequest request;
      request.mutable_padding()->resize(sent);
      request.set_reply_padding_bytes(static_cast<std::uint32_t>(received));
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + kPingPatience);
      v1::PingResponse response;
      const Stopwatch watch;
      if (!status.ok()) return 0.0;
      status = stub->Ping(&context, request, &response);
      // A link that takes this long over the padding is at least as slow as that.
      if (status.error_code() == grpc::DEADLINE_EXCEEDED && sent + received > 0) status = grpc::Status::OK;
      return watch.Seconds();
    };
    // The first also connects.
    const double round_trip =
        std::min({seconds_for(0, 0), seconds_for(0, 0), seconds_for(0, 0), seconds_for(0, 0)});
    const std::size_t most = kMaxPaddingBytes / (round_trip < kShortRoundTripSeconds ? 4 : 1);
    const auto rate = [&](bool out) {
      for (std::size_t bytes = 16 << 10;; bytes *= 4) {
        const auto transfer = [&] {
          return std::max(seconds_for(out ? bytes : 0, out ? 0 : bytes) - round_trip, 1e-6);
        };
        // On a long link, the smaller sizes only open TCP's window. One slow transfer may be a busy
        // processor's.
        const double enough = std::min(kLongEnoughSeconds + (4 * round_trip), 1.0);
        double seconds = transfer();
        if (seconds > enough) seconds = std::min(seconds, transfer());
        if (bytes == most || seconds > enough) return static_cast<double>(bytes) / seconds;
      }
    };
    v1::LinkSpeed speed;
    speed.set_round_trip_seconds(round_trip);
    speed.set_bytes_per_second(std::min(rate(true), rate(false)));
    if (status.ok()) return speed;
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
