#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

#include "common/net/address.h"
#include "common/net/credentials.h"
#include "common/random.h"
#include "swarmflow/v1/api.grpc.pb.h"
#include "worker_sdk/client/connection.h"

namespace swarmflow::internal {

// Pauses that double from 25 ms to 1 s, with jitter so that clients do not return all at once.
class Backoff {
 public:
  // Returns early if a stop is requested.
  void Pause(const std::stop_token& stop);

 private:
  Duration ceiling_{25};
};

RpcError ToRpcError(const grpc::Status& status);

// Repeats each call while the servers are unavailable, for the client's patience. Safe on any thread.
class GrpcConnection final : public Connection {
 public:
  using Stub = pb::Engine::Stub;

  explicit GrpcConnection(const ClientOptions& options);

  [[nodiscard]] TimePoint Now() const override { return WallClock(); }
  std::string NewId() override { return MakeUuid(); }

  [[nodiscard]] std::string Addresses() const;
  // Returns a hint to add to the error when no server answers, or an empty string.
  [[nodiscard]] std::string Hint() const;
  // The options for the connection of a worker that was built from this connection's client.
  [[nodiscard]] ClientOptions WorkersOptions() const;

  void Authorize(grpc::ClientContext& context) const;
  std::shared_ptr<Stub> Current();
  // Moves on to the next address, with a new channel, unless another caller has already.
  void Abandon(const std::shared_ptr<Stub>& failed);

 private:
#define SWARMFLOW_SEND(name, Response, right)                                                                \
  pb::Response Send(const pb::name##Request& request, const std::stop_token& stop) override {                \
    pb::Response response;                                                                                   \
    Retry([&](Stub& stub, grpc::ClientContext& context) { return stub.name(&context, request, &response); }, \
          stop);                                                                                             \
    return response;                                                                                         \
  }
  SWARMFLOW_CALLS(SWARMFLOW_SEND)
#undef SWARMFLOW_SEND

  void Retry(const std::function<grpc::Status(Stub&, grpc::ClientContext&)>& attempt,
             const std::stop_token& stop);

  const ClientOptions options_;
  const std::vector<Address> addresses_;
  const Credentials credentials_;
  std::mutex mutex_;
  std::size_t next_address_ = 0;
  std::shared_ptr<Stub> stub_;
};

}  // namespace swarmflow::internal
