#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

#include "common/address.h"
#include "common/protocol.h"
#include "swarmflow/client.h"
#include "swarmflow/v1/api.grpc.pb.h"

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

// The way to the servers, shared by a client's copies and its workers. Safe on any thread.
class Connection {
 public:
  using Stub = pb::Engine::Stub;

  explicit Connection(const ClientOptions& options);

  [[nodiscard]] const std::string& Namespace() const { return options_.namespace_name; }
  [[nodiscard]] std::string Addresses() const;

  std::shared_ptr<Stub> Current();
  // Moves on to the next address, with a new channel, unless another caller has already.
  void Abandon(const std::shared_ptr<Stub>& failed);

  // Repeats the call while the servers are unavailable, for the client's patience. Throws RpcError.
  template <class Request, class Response>
  Response Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                Request request, const std::stop_token& stop = {}) {
    if constexpr (requires { request.set_namespace_(""); }) request.set_namespace_(Namespace());
    Response response;
    Retry([&](Stub& stub,
              grpc::ClientContext& context) { return (stub.*method)(&context, request, &response); },
          stop);
    return response;
  }

 private:
  void Retry(const std::function<grpc::Status(Stub&, grpc::ClientContext&)>& attempt,
             const std::stop_token& stop);

  const ClientOptions options_;
  const std::vector<Address> addresses_;
  std::mutex mutex_;
  std::size_t next_address_ = 0;
  std::shared_ptr<Stub> stub_;
};

}  // namespace swarmflow::internal
