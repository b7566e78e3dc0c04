#pragma once

// What our HTTP servers share: the web page's and that of the metrics.

#define CPPHTTPLIB_OPENSSL_SUPPORT
#include <httplib.h>

#include <thread>

#include "common/net/address.h"

namespace swarmflow {

// Serves on a thread of its own until it is destroyed.
class HttpListener {
 public:
  // `server` must already have its routes. With `own_account_only`, this machine's other accounts, except
  // root, get 403. Port 0 in `address` is replaced by the port that was bound. If listening fails, throws
  // std::runtime_error with a message that ends with `flag`.
  HttpListener(std::unique_ptr<httplib::Server> server, Address& address, bool own_account_only,
               std::string_view what, std::string_view flag);
  ~HttpListener();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;
};

}  // namespace swarmflow
