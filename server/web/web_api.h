#pragma once

#include <string>
#include <string_view>

#include "common/result.h"

namespace swarmflow::server {

struct CallInterceptor;

// Makes one of the API's calls that only read, with its messages in Protobuf's JSON, and waits for the
// answer.
Result<std::string> CallInJson(const CallInterceptor& interceptor, std::string_view method,
                               std::string_view authorization, const std::string& body);

}  // namespace swarmflow::server
