#pragma once

#include <memory>
#include <span>

#include "server/server.h"

namespace swarmflow {
class HttpListener;
}

namespace swarmflow::server {

struct CallInterceptor;

// The files of server/web, which are compiled in.
struct WebAsset {
  std::string_view name;
  std::string_view text;
};
std::span<const WebAsset> WebAssets();

// Serves the web page and its calls until it is destroyed, with the TLS of the API's own port.
class WebServer {
 public:
  // Throws std::runtime_error if it cannot listen there.
  WebServer(const CallInterceptor& interceptor, const ListenOptions& options, Address address);
  ~WebServer();

  [[nodiscard]] const std::string& Url() const { return url_; }

 private:
  std::unique_ptr<HttpListener> listener_;
  std::string url_;
};

}  // namespace swarmflow::server
