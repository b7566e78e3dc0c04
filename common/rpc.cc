#include "common/rpc.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <format>
#include <system_error>

#include "common/limits.h"

namespace swarmflow {
namespace {

// A peer that is frozen or cut off is noticed within the sum of these.
constexpr int kKeepAliveMs = 5000;
constexpr int kKeepAliveTimeoutMs = 10'000;

// gRPC says only that it failed, and accepts a name of which it could bind just one address.
std::string WhyNotBindable(const Address& address) {
  std::string host = address.host;
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return gai_strerror(error);
  }
  std::string reason;
  bool bound = false;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const int probe = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const int error = bind(probe, each->ai_addr, each->ai_addrlen) == 0 ? 0 : errno;
    close(probe);
    bound = error == 0 || (bound && error != EADDRINUSE);
    if (error == EADDRINUSE) {
      reason = "the port is in use";
      break;
    }
    if (error != 0) reason = std::generic_category().message(error);
  }
  freeaddrinfo(found);
  return bound ? "" : reason;
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const Address& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A channel of its own connects at once, where a shared one may be waiting out a backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepAliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // With the scheme given, a host that is called "unix" or "xds" is still a host.
  return grpc::CreateCustomChannel("dns:///" + address.ToString(), grpc::InsecureChannelCredentials(),
                                   arguments);
}

std::unique_ptr<grpc::Server> Listen(Address& address, grpc::Service& service) {
  std::string reason = WhyNotBindable(address);
  if (reason.empty()) {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kKeepAliveMs / 2);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.RegisterService(&service);
    if (auto server = builder.BuildAndStart(); server && port != 0) {
      address.port = port;
      return server;
    }
    reason = "the port could not be taken";
  }
  throw std::runtime_error(std::format("cannot listen on {}: {}; choose another address with --listen",
                                       address.ToString(), reason));
}

}  // namespace swarmflow
