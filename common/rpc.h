#pragma once

// The gRPC settings that all our links share.

#include <grpcpp/grpcpp.h>

#include <memory>

#include "common/address.h"
#include "common/credentials.h"

namespace swarmflow {

// A channel that contacts `address` and nothing else: no proxy, and no configuration from DNS.
std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, const Credentials& credentials = {});

// Puts the token, if there is one, on a call.
void Authorize(grpc::ClientContext& context, const Credentials& credentials);

// Serves `services`, with TLS if `credentials` has a certificate. If `address` has port 0, it is changed to
// the port that was taken. Throws std::runtime_error, naming the cause, if it cannot be listened on.
std::unique_ptr<grpc::Server> Listen(Address& address, const std::vector<grpc::Service*>& services,
                                     const Credentials& credentials, bool require_certificates);

}  // namespace swarmflow
