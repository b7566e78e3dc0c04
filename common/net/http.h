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
  // `server` has its routes. With `own_account_only`, other accounts of this machine but root get 403. Port 0
  // in `address` is changed to the one taken. Throws std::runtime_error, which ends with `flag`, if it cannot
  // listen.
  HttpListener(std::unique_ptr<httplib::Server> server, Address& address, bool own_account_only,
               std::string_view what, std::string_view flag);
  ~HttpListener();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;
};

}  // namespace swarmflow
