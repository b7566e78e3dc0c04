#include "server/web/web_server.h"

#include <absl/strings/ascii.h>

#include <nlohmann/json.hpp>

#include "common/net/http.h"
#include "common/text.h"
#include "server/api/call_interceptor.h"
#include "server/web/web_api.h"

namespace swarmflow::server {
namespace {

using httplib::Request;
using httplib::Response;

// A browser keeps a few connections open, and each holds a thread. Past the queue, connections are closed.
constexpr std::size_t kMaxWebThreads = 64;
constexpr std::size_t kMaxQueuedConnections = 256;
constexpr std::size_t kMaxBodyBytes = 64 << 10;

int HttpStatusOf(Code code) {
  switch (code) {
    case Code::kUnauthenticated: return 401;
    case Code::kPermissionDenied: return 403;
    case Code::kNotFound: return 404;
    case Code::kResourceExhausted: return 429;
    case Code::kUnavailable: return 503;
    case Code::kDeadlineExceeded: return 504;
    default: return 400;
  }
}

void Answer(Response& response, const Result<std::string>& result) {
  response.status = result ? 200 : HttpStatusOf(result.error().code);
  response.set_content(result ? *result : nlohmann::json{{"error", ValidUtf8(result.error().message)}}.dump(),
                       "application/json");
}

// Another site could point a name of its own at this address, and a browser would then let it read our
// answers. With TLS the certificate prevents that.
bool IsOurName(const std::string& header, const Address& address) {
  const std::string host = absl::AsciiStrToLower(header.substr(0, header.find(':')));
  return host.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos ||
         host == "localhost" || host == absl::AsciiStrToLower(address.host) ||
         host == absl::AsciiStrToLower(HostName());
}

// Browsers say which site a request is from. They leave Sec-Fetch-Site out on plain HTTP beyond loopback.
bool IsFromAnotherSite(const Request& request) {
  if (request.has_header("Sec-Fetch-Site"))
    return request.get_header_value("Sec-Fetch-Site") != "same-origin";
  return request.has_header("Origin") &&
         !request.get_header_value("Origin").ends_with("://" + request.get_header_value("Host"));
}

void ServeAsset(const Request& request, Response& response) {
  const std::string name = request.path == "/" ? "index.html" : request.path.substr(1);
  const auto asset = std::ranges::find(WebAssets(), name, &WebAsset::name);
  if (asset == WebAssets().end()) {
    Answer(response, Refuse(Code::kNotFound, "there is no such page"));
    return;
  }
  const char* type = name.ends_with(".js")    ? "text/javascript"
                     : name.ends_with(".css") ? "text/css"
                     : name.ends_with(".svg") ? "image/svg+xml"
                                              : "text/html";
  response.set_content(std::string(asset->text), std::format("{}; charset=utf-8", type));
}

std::unique_ptr<httplib::Server> MakeHttpServer(const ListenOptions& options) {
  const Credentials& pem = options.credentials;
  if (pem.cert.empty()) return std::make_unique<httplib::Server>();
  const bool mutual = options.callers == Callers::kWithCertificate;
  return std::make_unique<httplib::SSLServer>(
      httplib::SSLServer::PemMemory{pem.cert.data(), pem.cert.size(), pem.key.data(), pem.key.size(),
                                    mutual ? pem.ca.data() : nullptr, mutual ? pem.ca.size() : 0, nullptr});
}

}  // namespace

WebServer::WebServer(const CallInterceptor& interceptor, const ListenOptions& options, Address address) {
  std::unique_ptr<httplib::Server> server = MakeHttpServer(options);
  httplib::Server& http = *server;
  const bool tls = !options.credentials.cert.empty();
  // A pool that grows may leave one of a burst of connections queued until the keep-alive of another ends.
  http.new_task_queue = [] {
    return new httplib::ThreadPool(kMaxWebThreads, kMaxWebThreads, kMaxQueuedConnections);
  };
  http.set_payload_max_length(kMaxBodyBytes);
  http.set_default_headers({{"Content-Security-Policy",
                             "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
                             "'none'; require-trusted-types-for 'script'"},
                            {"X-Content-Type-Options", "nosniff"},
                            {"Cache-Control", "no-store"}});
  http.Get("/.*", ServeAsset);
  const WebApi api{interceptor, options.callers != Callers::kAnyone || interceptor.access.NeedsTokens()};
  http.Post("/api/:method", [api, address, tls](const Request& request, Response& response) {
    if (!tls && !IsOurName(request.get_header_value("Host"), address)) {
      Answer(response, Refuse(Code::kPermissionDenied,
                              "the server does not know itself by that name; open the page by its IP "
                              "address, or give the name in --ui"));
    } else if (IsFromAnotherSite(request)) {
      Answer(response,
             Refuse(Code::kPermissionDenied, "only the server's own page may call this from a browser"));
    } else if (!request.get_header_value("Content-Type").starts_with("application/json")) {
      // Requiring JSON blocks cross-site requests, because other sites' forms cannot send that content type.
      Answer(response, Refuse(Code::kInvalidArgument, "send Content-Type: application/json"));
    } else {
      Answer(response, api.Call(request.path_params.at("method"), request.get_header_value("Authorization"),
                                request.body));
    }
  });

  listener_ = std::make_unique<HttpListener>(std::move(server), address,
                                             options.callers == Callers::kOwnAccount, "the web page", "--ui");
  url_ = std::format("{}://{}/", tls ? "https" : "http", Advertised("", address).ToString());
}

WebServer::~WebServer() = default;

}  // namespace swarmflow::server
