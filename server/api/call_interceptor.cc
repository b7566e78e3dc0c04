#include "server/api/call_interceptor.h"

#include <absl/status/status.h>

namespace swarmflow::server {
namespace {

const Histogram kRequestSeconds("swarmflow_request_seconds", "Time to answer a client's call",
                                Histogram::Seconds());
const Counter kRequests("swarmflow_requests_total", "Clients' calls, by method and gRPC status code");

}  // namespace

void CallInterceptor::Count(const char* method, const Result<>& outcome, double seconds) {
  const auto code = outcome ? absl::StatusCode::kOk : static_cast<absl::StatusCode>(outcome.error().code);
  kRequestSeconds.Observe({{"method", method}}, seconds);
  kRequests.Add({{"method", method}, {"code", absl::StatusCodeToString(code)}});
}

void CallInterceptor::HideFrom(const Grant& grant, pb::ListNamespacesResponse& list) {
  erase_if(*list.mutable_namespaces(),
           [&](const pb::Namespace& space) { return !grant.Check(Right::kRead, space.name()); });
}

}  // namespace swarmflow::server
