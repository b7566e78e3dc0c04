#pragma once

// The gRPC settings that all our links share.

#include <grpcpp/grpcpp.h>

#include <memory>
#include <thread>

#include "common/net/address.h"
#include "common/net/credentials.h"

namespace swarmflow {

// Opens a channel that contacts `address` and nothing else: no proxy, and no configuration from DNS. A
// channel that must check the account at the other end cannot reconnect, so open another after a failure.
std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, const Credentials& credentials = {});

// Puts the token, if there is one, on a call.
void Authorize(grpc::ClientContext& context, const Credentials& credentials);

class RpcServer {
 public:
  // Serves `services`, with TLS if `credentials` has a certificate. If `address` has port 0, it is changed to
  // the port that was taken. Throws std::runtime_error, naming the cause, if it cannot be listened on.
  RpcServer(Address& address, const std::vector<grpc::Service*>& services, const Credentials& credentials,
            Callers callers);
  ~RpcServer();

  [[nodiscard]] grpc::Server& Grpc() const { return *server_; }
  void Shutdown(std::chrono::milliseconds grace);

 private:
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::jthread>
      acceptors_;  // With kOwnAccount, gRPC gets only the connections that these let in.
};

}  // namespace swarmflow
