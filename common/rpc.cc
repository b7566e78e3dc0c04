#include "common/rpc.h"

#include <absl/log/globals.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <sys/socket.h>
#include <unistd.h>

#include <format>
#include <system_error>

#include "common/check.h"
#include "common/limits.h"

namespace swarmflow {
namespace {

// A peer that is frozen or cut off is noticed within the sum of these.
constexpr int kKeepAliveMs = 2000;
constexpr int kKeepAliveTimeoutMs = 5000;
constexpr int kConnectTimeoutMs = 3000;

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

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const Credentials& own,
                                                           bool require_certificates) {
  if (own.cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(require_certificates
                                                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = own.ca;
  options.pem_key_cert_pairs = {{own.key, own.cert}};
  return grpc::SslServerCredentials(options);
}

// gRPC does not join its threads, and each frees its own state in OpenSSL as it ends. OpenSSL's cleanup at
// exit would free the same state. Only OpenSSL's first use can turn that off, so this runs before main.
[[gnu::constructor(101)]] void KeepOpenSslAtExit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

// gRPC logs every failed handshake, in a format of its own. Our errors say what the caller needs.
void QuietenGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::getenv("GRPC_VERBOSITY") == nullptr) absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  });
}

}  // namespace

void Authorize(grpc::ClientContext& context, const Credentials& credentials) {
  if (!credentials.token.empty()) context.AddMetadata("authorization", "Bearer " + credentials.token);
}

std::shared_ptr<grpc::Channel> OpenChannel(const Address& address, const Credentials& credentials) {
  QuietenGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);  // Which is what it sets.
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepAliveTimeoutMs);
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
  return grpc::CreateCustomChannel(
      "dns:///" + address.ToString(),
      credentials.DialsWithTls() ? grpc::SslCredentials({credentials.ca, credentials.key, credentials.cert})
                                 : grpc::InsecureChannelCredentials(),
      arguments);
}

std::unique_ptr<grpc::Server> Listen(Address& address, const std::vector<grpc::Service*>& services,
                                     const Credentials& credentials, bool require_certificates) {
  SWARMFLOW_CHECK(!require_certificates || (!credentials.ca.empty() && !credentials.cert.empty()));
  QuietenGrpc();
  std::string reason = WhyNotBindable(address);
  if (reason.empty()) {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address.ToString(), ServerCredentials(credentials, require_certificates), &port);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 10 * kKeepAliveMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kKeepAliveMs / 2);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    for (grpc::Service* service : services) builder.RegisterService(service);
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
