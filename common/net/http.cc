#include "common/net/http.h"

#include <format>

#include "common/net/accounts.h"

namespace swarmflow {

HttpListener::HttpListener(std::unique_ptr<httplib::Server> server, Address& address, bool own_account_only,
                           std::string_view what, std::string_view flag)
    : server_(std::move(server)) {
  server_->set_tcp_nodelay(true);
  // httplib's default socket options would let two servers share a port.
  const auto bound = std::make_shared<int>(-1);
  server_->set_socket_options([bound](int socket) {
    *bound = socket;
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server_->set_pre_routing_handler(
      [own_account_only](const httplib::Request& request, httplib::Response& response) {
        if (!own_account_only || IsOwnAccount(CallerAccount({request.local_addr, request.local_port},
                                                            {request.remote_addr, request.remote_port})))
          return httplib::Server::HandlerResponse::Unhandled;
        response.status = 403;
        response.set_content(
            "Only the account that started this program, and root, may use this port, unless it has "
            "credentials or --allow-unauthenticated (for metrics, --public-metrics).\n",
            "text/plain");
        return httplib::Server::HandlerResponse::Handled;
      });
  const int port = address.port == 0 ? server_->bind_to_any_port(address.BareHost())
                   : server_->bind_to_port(address.BareHost(), address.port) ? address.port
                                                                             : -1;
  if (port < 0) {
    throw std::runtime_error(std::format(
        "cannot serve {} on {}: the port is in use, or the host is not this one; choose another with {}",
        what, address.ToString(), flag));
  }
  address.port = port;
  // httplib's backlog is 5. The kernel drops further connections, and their clients wait for seconds.
  ::listen(*bound, SOMAXCONN);
  thread_ = std::jthread([this] { server_->listen_after_bind(); });
  server_->wait_until_ready();
}

HttpListener::~HttpListener() { server_->stop(); }

}  // namespace swarmflow
