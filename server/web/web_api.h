#pragma once

#include <string>
#include <string_view>

#include "common/result.h"

namespace swarmflow::server {

struct CallInterceptor;

// The calls that the page makes: the API's own that only read, and the few with which it acts on a workflow.
struct WebApi {
  // The messages are in Protobuf's JSON. It waits for the answer.
  [[nodiscard]] Result<std::string> Call(std::string_view method, std::string_view authorization,
                                         const std::string& body) const;

  const CallInterceptor& interceptor;
  bool may_act = false;
};

}  // namespace swarmflow::server
