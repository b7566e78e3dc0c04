#pragma once

#include <stop_token>

#include "common/contracts/calls.h"
#include "swarmflow/client.h"
#include "worker_sdk/client/codec.h"

namespace swarmflow::internal {

// A connection to an engine, shared by a client's copies. Its calls throw RpcError.
class Connection {
 public:
  explicit Connection(const ClientOptions& options)
      : space_(options.namespace_name), codec_(options.codec), interceptors_(options.interceptors) {}
  virtual ~Connection() = default;

  [[nodiscard]] const std::string& Namespace() const { return space_; }
  [[nodiscard]] const std::shared_ptr<const PayloadCodec>& Codec() const { return codec_; }
  [[nodiscard]] const Interceptors& GetInterceptors() const { return interceptors_; }
  [[nodiscard]] virtual TimePoint Now() const = 0;
  virtual std::string NewId() = 0;

  // Fills in the namespace and a request id, and applies the codec.
  template <class Request>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): most requests are changed below.
  auto Call(Request request, const std::stop_token& stop = {}) {
    if constexpr (requires { request.set_namespace_(""); }) request.set_namespace_(space_);
    if constexpr (requires { request.set_request_id(""); }) request.set_request_id(NewId());
    EncodePayloads(codec_.get(), request);
    auto response = Send(request, stop);
    DecodePayloads(codec_.get(), response);
    return response;
  }

  // Runs `send` inside the interceptors, with the headers that they have set.
  void InterceptCall(CallInfo call, const std::function<void(const Headers&)>& send) const;

 private:
#define SWARMFLOW_DECLARE(name, Response, right) \
  virtual pb::Response Send(const pb::name##Request&, const std::stop_token&) = 0;
  SWARMFLOW_CALLS(SWARMFLOW_DECLARE)
#undef SWARMFLOW_DECLARE

  const std::string space_;
  const std::shared_ptr<const PayloadCodec> codec_;
  const Interceptors interceptors_;
};

// These functions refuse text that is not UTF-8 and payloads that are too large, because the server could not
// even parse a request that held them.
std::string CheckedText(std::string_view what, std::string_view text);
pb::Payload CheckedPayload(std::string_view what, Payload payload);
pb::WorkflowSpec CheckedSpec(const StartSpec& start);
pb::ListFilter CheckedFilter(const RunFilter& filter);

// `code` is gRPC's.
RpcError ToRpcError(int code, const std::string& message);

template <class Request>
Request RequestFor(const std::string& workflow_id) {
  Request request;
  request.set_workflow_id(CheckedText("the workflow id", workflow_id));
  return request;
}

inline std::optional<TimePoint> TimeIfSet(std::int64_t millis) {
  return millis == 0 ? std::nullopt : std::optional(TimePoint(Duration(millis)));
}

}  // namespace swarmflow::internal
