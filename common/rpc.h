#pragma once

// The gRPC settings that all our links share.

#include <grpcpp/grpcpp.h>

#include <memory>

#include "common/address.h"

namespace swarmflow {

// A channel that contacts `address` and nothing else: no proxy, and no configuration from DNS.
std::shared_ptr<grpc::Channel> OpenChannel(const Address& address);

// Serves `service`. If `address` has port 0, it is changed to the port that was taken.
// Throws std::runtime_error, naming the cause, if the address cannot be listened on.
std::unique_ptr<grpc::Server> Listen(Address& address, grpc::Service& service);

}  // namespace swarmflow
