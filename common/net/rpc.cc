#include "common/net/rpc.h"

#include <absl/log/globals.h>
#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/passive_listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/socket.h>
#include <unistd.h>

#include <expected>
#include <format>
#include <system_error>

#include "common/check.h"
#include "common/contracts/limits.h"
#include "common/files.h"
#include "common/log.h"
#include "common/net/accounts.h"

namespace swarmflow {
namespace {

// A peer that is frozen or cut off is noticed within kKeepAliveMs + kKeepAliveTimeoutMs.
constexpr int kKeepAliveMs = 2000;
constexpr int kKeepAliveTimeoutMs = 5000;
constexpr int kConnectTimeoutMs = 3000;

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

std::expected<Resolved, std::string> Resolve(const Address& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.BareHost().c_str(), std::to_string(address.port).c_str(), &hints, &found))
    return std::unexpected(gai_strerror(error));
  return Resolved(found, freeaddrinfo);
}

void SetOption(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.Get(), level, option, &on, sizeof on);
}

// Binds a socket for each of the name's addresses that this machine has, all on one port. gRPC's own binding
// gives no cause for a failure, and accepts a name of which it could bind just one address.
std::expected<std::vector<Descriptor>, std::string> Bind(const Address& address) {
  const auto resolved = Resolve(address);
  if (!resolved) return std::unexpected(resolved.error());
  std::vector<Descriptor> bound;
  std::set<std::string> tried;  // A hosts file may list an address twice.
  std::string reason;
  for (const addrinfo* each = resolved->get(); each != nullptr; each = each->ai_next) {
    if (!tried.emplace(reinterpret_cast<const char*>(each->ai_addr), each->ai_addrlen).second) continue;
    Descriptor listener(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    SetOption(listener, SOL_SOCKET, SO_REUSEADDR);
    // The port has the same offset in IPv4 and IPv6 socket addresses.
    if (!bound.empty())
      reinterpret_cast<sockaddr_in*>(each->ai_addr)->sin_port =
          htons(static_cast<std::uint16_t>(LocalEnd(bound.front().Get()).port));
    if (bind(listener.Get(), each->ai_addr, each->ai_addrlen) == 0 &&
        listen(listener.Get(), SOMAXCONN) == 0) {
      bound.push_back(std::move(listener));
    } else if (errno == EADDRINUSE) {
      return std::unexpected("the port is in use");
    } else {
      reason = std::generic_category().message(errno);
    }
  }
  if (bound.empty()) return std::unexpected(reason);
  return bound;
}

void PrepareForGrpc(const Descriptor& connection) {
  SetOption(connection, IPPROTO_TCP, TCP_NODELAY);
  fcntl(connection.Get(), F_SETFL, O_NONBLOCK);
}

void AcceptOwnAccount(const std::stop_token& stop, const Descriptor& listener,
                      grpc::experimental::PassiveListener& server) {
  const std::stop_callback wake(stop, [&] { shutdown(listener.Get(), SHUT_RDWR); });
  std::set<uid_t> refused;
  while (!stop.stop_requested()) {
    Descriptor connection(accept4(listener.Get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (connection.Get() < 0) {
      if (errno != EINTR && errno != ECONNABORTED) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    const std::optional<uid_t> caller =
        CallerAccount(LocalEnd(connection.Get()), RemoteEnd(connection.Get()));
    if (IsOwnAccount(caller)) {
      PrepareForGrpc(connection);
      std::ignore = server.AcceptConnectedFd(connection.Release());
    } else if (caller && refused.insert(*caller).second) {
      Log().warn("refusing {}; without credentials, only this process's account and root may use {}",
                 DescribeAccount(caller), LocalEnd(listener.Get()).ToString());
    }
  }
}

// Connects to `address`. Returns the reason instead if it cannot be reached or is another account's.
std::expected<Descriptor, std::string> DialOwnAccount(const Address& address) {
  const auto resolved = Resolve(address);
  if (!resolved) return std::unexpected(resolved.error());
  std::string reason;
  for (const addrinfo* each = resolved->get(); each != nullptr; each = each->ai_next) {
    Descriptor connection(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience{.tv_sec = kConnectTimeoutMs / 1000};
    setsockopt(connection.Get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(connection.Get(), each->ai_addr, each->ai_addrlen) != 0) {
      if (reason.empty() || errno == ECONNREFUSED)
        reason = "failed to connect: " + std::generic_category().message(errno);
      continue;
    }
    const std::optional<uid_t> callee =
        CalleeAccount(LocalEnd(connection.Get()), RemoteEnd(connection.Get()));
    if (IsOwnAccount(callee)) return connection;
    return std::unexpected(
        std::format("it belongs to {}; to trust another account, use TLS or add --allow-unauthenticated",
                    DescribeAccount(callee)));
  }
  return std::unexpected(reason);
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
  // Despite its name, this argument sets the connect timeout.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepAliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A private subchannel connects at once, whereas a shared subchannel may be waiting out a backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepAliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  if (address.IsLoopback() && !credentials.DialsWithTls() && !credentials.trusts_any_account) {
    std::expected<Descriptor, std::string> connection = DialOwnAccount(address);
    if (!connection) {
      return grpc::CreateChannelInternal(
          "", grpc_lame_client_channel_create("", GRPC_STATUS_UNAVAILABLE, connection.error().c_str()), {});
    }
    PrepareForGrpc(*connection);
    return grpc::CreateCustomInsecureChannelFromFd(address.ToString(), connection->Release(), arguments);
  }
  // With the scheme given, a host that is called "unix" or "xds" is still a host.
  return grpc::CreateCustomChannel(
      "dns:///" + address.ToString(),
      credentials.DialsWithTls() ? grpc::SslCredentials({credentials.ca, credentials.key, credentials.cert})
                                 : grpc::InsecureChannelCredentials(),
      arguments);
}

RpcServer::RpcServer(Address& address, const std::vector<grpc::Service*>& services,
                     const Credentials& credentials, Callers callers) {
  const bool require_certificates = callers == Callers::kWithCertificate;
  SWARMFLOW_CHECK(!require_certificates || (!credentials.ca.empty() && !credentials.cert.empty()));
  QuietenGrpc();
  const auto refuse = [&](std::string_view reason) {
    return std::runtime_error(std::format("cannot listen on {}: {}; choose another address with --listen",
                                          address.ToString(), reason));
  };
  std::expected<std::vector<Descriptor>, std::string> sockets = Bind(address);
  if (!sockets) throw refuse(sockets.error());

  grpc::ServerBuilder builder;
  std::unique_ptr<grpc::experimental::PassiveListener> passive;
  int port = 0;
  if (callers == Callers::kOwnAccount) {
    if (!ListenerAccount(LocalEnd(sockets->front().Get()))) {
      throw std::runtime_error(
          "this kernel does not tell which account holds a socket (it lacks sock_diag); use credentials, or "
          "add "
          "--allow-unauthenticated to serve every account of this machine");
    }
    builder.experimental().AddPassiveListener(ServerCredentials(credentials, require_certificates), passive);
    port = LocalEnd(sockets->front().Get()).port;
  } else {
    sockets->clear();
    builder.AddListeningPort(address.ToString(), ServerCredentials(credentials, require_certificates), &port);
  }
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 10 * kKeepAliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kKeepAliveMs / 2);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  for (grpc::Service* service : services) builder.RegisterService(service);
  server_ = builder.BuildAndStart();
  if (!server_ || port == 0) throw refuse("the port could not be taken");
  address.port = port;
  for (const std::shared_ptr<grpc::experimental::PassiveListener> shared = std::move(passive);
       Descriptor& listener : *sockets) {
    acceptors_.emplace_back([shared, listener = std::move(listener)](const std::stop_token& stop) {
      AcceptOwnAccount(stop, listener, *shared);
    });
  }
}

RpcServer::~RpcServer() { Shutdown({}); }

void RpcServer::Shutdown(std::chrono::milliseconds grace) {
  acceptors_.clear();
  server_->Shutdown(std::chrono::system_clock::now() + grace);
}

}  // namespace swarmflow
