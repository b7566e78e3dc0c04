#include "server/cluster/grpc_network.h"

#include "common/log.h"
#include "common/net/rpc.h"
#include "server/cluster/grpc_link.h"
#include "swarmflow/v1/internal.grpc.pb.h"

namespace swarmflow::server {
namespace {

// Above the 10 s for which a call may be held, and below a client's own limit.
constexpr std::chrono::seconds kRelayTimeout{20};
constexpr Duration kComplaintInterval = std::chrono::seconds(10);

class GrpcNetwork final : public Network {
 public:
  GrpcNetwork(ThreadedLoop& loop, Credentials credentials)
      : loop_(loop), credentials_(std::move(credentials)) {}

  ~GrpcNetwork() override {
    for (bool idle = false; !idle; std::this_thread::sleep_for(Duration(1))) {
      loop_.Turn([&] {
        KeepOnly({});
        idle = calls_.empty();
      });
    }
  }

  void Relay(const std::string& address, pb::RelayedCall call, Reply<pb::RelayedAnswer> reply) override {
    struct Exchange {
      pb::RelayedCall request;
      pb::RelayedAnswer answer;
      Reply<pb::RelayedAnswer> reply;
    };
    const auto exchange = std::make_shared<Exchange>(std::move(call), pb::RelayedAnswer(), std::move(reply));
    const auto open = Begin(address);
    open->context.set_deadline(std::chrono::system_clock::now() + kRelayTimeout);
    open->stub->async()->Relay(
        &open->context, &exchange->request, &exchange->answer,
        [this, open, exchange](const grpc::Status& status) {
          loop_.Turn([&] {
            Error error = Finish(open, status);
            exchange->reply(status.ok() ? Result<pb::RelayedAnswer>(std::move(exchange->answer))
                                        : std::unexpected(std::move(error)));
          });
        });
  }

  std::shared_ptr<Link<pb::FromWorker>> RelayWork(const std::string& address,
                                                  Receiver<pb::ToWorker> receiver) override {
    return Open<pb::FromWorker>(address, std::move(receiver), [](auto* stub, auto* context, auto* link) {
      stub->RelayWork(context, link);
    });
  }

  std::shared_ptr<Link<pb::ToMatching>> Feed(const std::string& address,
                                             Receiver<pb::ToHistory> receiver) override {
    return Open<pb::ToMatching>(address, std::move(receiver),
                                [](auto* stub, auto* context, auto* link) { stub->Feed(context, link); });
  }

  void KeepOnly(const std::set<std::string>& addresses) override {
    std::erase_if(peers_, [&](const auto& peer) { return !addresses.contains(peer.first); });
    for (Call& call : calls_) {
      if (!addresses.contains(call.address)) call.context.TryCancel();
    }
  }

 private:
  struct Peer {
    std::shared_ptr<pb::Peers::Stub> stub;
    TimePoint complained_at;
  };
  struct Call {
    std::string address;
    std::shared_ptr<pb::Peers::Stub> stub;
    grpc::ClientContext context;
  };
  using CallAt = std::list<Call>::iterator;

  CallAt Begin(const std::string& address) {
    Peer& peer = peers_[address];
    if (!peer.stub) peer.stub = pb::Peers::NewStub(OpenChannel(Address::Parse(address), credentials_));
    const auto call = calls_.emplace(calls_.end(), address, peer.stub);
    Authorize(call->context, credentials_);
    return call;
  }

  // Passes on an error that the other server's engine returned. A failure between the servers is not the
  // caller's fault, and may be transient.
  Error Finish(CallAt call, const grpc::Status& status) {
    const std::string address = call->address;
    const std::shared_ptr<pb::Peers::Stub> stub = call->stub;
    const bool its_own = call->context.GetServerTrailingMetadata().contains(kDecidedHeader);
    calls_.erase(call);
    if (status.ok() || its_own)
      return {status.ok() ? Code::kUnavailable : static_cast<Code>(status.error_code()),
              status.error_message()};
    const std::string message =
        std::format("server {} cannot be reached: {}", address, status.error_message());
    const auto peer = peers_.find(address);
    if (status.error_code() == grpc::UNAVAILABLE && peer != peers_.end() && peer->second.stub == stub)
      peer->second.stub = nullptr;
    if (status.error_code() != grpc::CANCELLED && peer != peers_.end() &&
        loop_.Now() - peer->second.complained_at > kComplaintInterval) {
      peer->second.complained_at = loop_.Now();
      Log({{"server", address}}).warn("{}", message);
    }
    return {Code::kUnavailable, message};
  }

  template <class Out, class In, class Start>
  std::shared_ptr<Link<Out>> Open(const std::string& address, Receiver<In> receiver, Start start) {
    const auto call = Begin(address);
    const auto link = std::make_shared<ClientLink<Out, In>>(
        loop_, call->context, [this, call](const grpc::Status& status) { return Finish(call, status); });
    start(call->stub->async(), &call->context, link.get());
    link->Begin(link, std::move(receiver));
    return link;
  }

  ThreadedLoop& loop_;
  const Credentials credentials_;
  std::map<std::string, Peer> peers_;
  std::list<Call> calls_;
};

}  // namespace

std::unique_ptr<Network> MakeGrpcNetwork(ThreadedLoop& loop, Credentials credentials) {
  return std::make_unique<GrpcNetwork>(loop, std::move(credentials));
}

}  // namespace swarmflow::server
