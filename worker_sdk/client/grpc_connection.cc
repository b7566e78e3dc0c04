#include "worker_sdk/client/grpc_connection.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <condition_variable>

#include "common/net/accounts.h"
#include "common/net/rpc.h"
#include "common/random.h"
#include "common/text.h"

namespace swarmflow::internal {
namespace {

// Well above the 10 s for which the server holds a long poll or a query.
constexpr std::chrono::seconds kAttemptTimeout{25};

constexpr std::string_view kRefused = "connection refused";
constexpr std::string_view kUnknownHost = "the host name is not known";

bool WorthRepeating(grpc::StatusCode code) {
  return code == grpc::UNAVAILABLE || code == grpc::DEADLINE_EXCEEDED || code == grpc::RESOURCE_EXHAUSTED ||
         code == grpc::CANCELLED;
}

// gRPC wraps the reason for a failed connection in several layers of its own.
std::string ShortReason(const grpc::Status& status) {
  const std::string& message = status.error_message();
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) return "it does not answer";
  if (status.error_code() != grpc::UNAVAILABLE) return message;
  if (message.starts_with("errors resolving")) return std::string(kUnknownHost);
  if (!message.starts_with("failed to connect")) return message;
  if (message.contains("Connection refused")) return std::string(kRefused);
  if (message.contains("Hostname Verification") || message.contains("is not in peer certificate"))
    return "its certificate does not name that host";
  if (message.contains("CERTIFICATE_VERIFY_FAILED") || message.contains("certificate verify failed"))
    return "its certificate is not valid, or not from an authority in --tls-ca";
  if (absl::AsciiStrToLower(message).contains("handshake failed"))
    return "the TLS handshake failed; check that the server uses TLS";
  if (message.contains("Socket closed") || message.contains("reset by peer") ||
      message.contains("Broken pipe") || message.contains("End of TCP stream"))
    return "it closed the connection; if it uses TLS, give --tls-ca, and --tls-cert if it asks for one";
  return std::string(absl::StripAsciiWhitespace(message.substr(message.rfind(": ") + 1)));
}

std::string NoServerMessage(const std::string& addresses, const std::string& reason) {
  const bool nobody_there = reason == kRefused || reason == kUnknownHost;
  return std::format("no server is ready at {} ({}){}", addresses, reason,
                     nobody_there ? "; start one with `swarmflow-server dev --data-dir DIR`, or give its "
                                    "address with --address or SWARMFLOW_ADDRESS"
                                  : "");
}

Credentials CredentialsOf(const ClientOptions& options) {
  const auto choose = [&](const std::string& given, const char* variable) -> std::string {
    const char* from_environment = options.address.empty() ? std::getenv(variable) : nullptr;
    return given.empty() && from_environment != nullptr ? from_environment : given;
  };
  Credentials credentials = Credentials::Read(
      {choose(options.tls_ca, "SWARMFLOW_TLS_CA"), choose(options.tls_cert, "SWARMFLOW_TLS_CERT"),
       choose(options.tls_key, "SWARMFLOW_TLS_KEY"), choose(options.token_file, "SWARMFLOW_TOKEN_FILE")});
  credentials.trusts_any_account = options.trusted_accounts != TrustedAccounts::kOwn;
  return credentials;
}

// A server that serves only its own account closes the connection without a word.
std::string OtherAccountsServer(const std::vector<Address>& addresses) {
  for (const Address& address : addresses) {
    const std::optional<uid_t> owner =
        address.IsLoopback()
            ? ListenerAccount({address.host == "localhost" ? "127.0.0.1" : address.host, address.port})
            : std::nullopt;
    if (owner && owner != geteuid() && geteuid() != 0)
      return std::format(
          ". That port belongs to {}, and a server without credentials serves only its own account and root; "
          "start your own on another port, or ask for a token",
          DescribeAccount(owner));
  }
  return "";
}

}  // namespace

void GrpcConnection::Authorize(grpc::ClientContext& context) const {
  swarmflow::Authorize(context, credentials_);
}

void Backoff::Pause(const std::stop_token& stop) {
  const Duration pause = ceiling_ / 2 + Duration(SystemRandom() % (ceiling_.count() / 2));
  ceiling_ = std::min(2 * ceiling_, Duration(1000));
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, pause, [] { return false; });
}

RpcError ToRpcError(const grpc::Status& status) {
  if (status.error_code() != grpc::UNIMPLEMENTED) return ToRpcError(status.error_code(), ShortReason(status));
  return {RpcError::Code::kFailedPrecondition,
          "what answers at that address is not a Swarmflow server that knows this call"};
}

GrpcConnection::GrpcConnection(const ClientOptions& options)
    : Connection(options),
      options_(options),
      addresses_(ServerAddresses(options.address)),
      credentials_(CredentialsOf(options)) {
  if (ValidUtf8(Namespace()) != Namespace()) throw std::invalid_argument("the namespace is not valid UTF-8");
}

std::string GrpcConnection::Addresses() const {
  std::vector<std::string> texts;
  for (const Address& address : addresses_) texts.push_back(address.ToString());
  return absl::StrJoin(texts, " or ");
}

std::string GrpcConnection::Hint() const { return OtherAccountsServer(addresses_); }

ClientOptions GrpcConnection::WorkersOptions() const {
  ClientOptions options = options_;
  if (options.trusted_accounts == TrustedAccounts::kDefault) options.trusted_accounts = TrustedAccounts::kOwn;
  return options;
}

std::shared_ptr<GrpcConnection::Stub> GrpcConnection::Current() {
  const std::scoped_lock lock(mutex_);
  if (!stub_)
    stub_ = pb::Engine::NewStub(OpenChannel(addresses_[next_address_++ % addresses_.size()], credentials_));
  return stub_;
}

void GrpcConnection::Abandon(const std::shared_ptr<Stub>& failed) {
  const std::scoped_lock lock(mutex_);
  if (stub_ == failed) stub_ = nullptr;
}

void GrpcConnection::Retry(const std::function<grpc::Status(Stub&, grpc::ClientContext&)>& attempt,
                           const std::stop_token& stop) {
  Backoff backoff;
  std::optional<std::chrono::steady_clock::time_point> first_failure;
  for (std::size_t failures = 1;; ++failures) {
    const std::shared_ptr<Stub> stub = Current();
    grpc::ClientContext context;
    Authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + kAttemptTimeout);
    const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
    const grpc::Status status = attempt(*stub, context);
    if (status.ok()) return;
    if (!WorthRepeating(status.error_code())) throw ToRpcError(status);

    if (status.error_code() != grpc::RESOURCE_EXHAUSTED) Abandon(stub);
    const auto now = std::chrono::steady_clock::now();
    if (!first_failure) first_failure = now;
    const bool tried_all = failures % addresses_.size() == 0;
    if (stop.stop_requested() || (tried_all && now - *first_failure >= options_.patience)) {
      if (status.error_code() == grpc::RESOURCE_EXHAUSTED) throw ToRpcError(status);
      throw RpcError(RpcError::Code::kUnavailable,
                     NoServerMessage(Addresses(), ShortReason(status)) + Hint());
    }
    if (tried_all) backoff.Pause(stop);
  }
}

}  // namespace swarmflow::internal

namespace swarmflow {

Client::Client(const ClientOptions& options)
    : connection_(std::make_shared<internal::GrpcConnection>(options)) {}

}  // namespace swarmflow
