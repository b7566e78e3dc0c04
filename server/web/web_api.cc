#include "server/web/web_api.h"

#include <google/protobuf/util/json_util.h>

#include <future>

#include "common/text.h"
#include "server/api/call_interceptor.h"

namespace swarmflow::server {
namespace {

Result<std::string> InJson(const google::protobuf::Message& response) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string json;
  const absl::Status status = google::protobuf::util::MessageToJsonString(response, &json, options);
  if (status.ok()) return json;
  return Refuse(Code::kFailedPrecondition, "the answer cannot be shown as JSON: {}", status.message());
}

template <class Request, class Response, Right kRight>
Result<std::string> Call(const CallInterceptor& interceptor, const char* method,
                         std::string_view authorization, const std::string& body) {
  // A wait would hold one of the page's few threads.
  if constexpr (kRight > Right::kRead || std::is_same_v<Request, pb::AwaitWorkflowRequest>) {
    return Refuse(Code::kPermissionDenied, "the web page only reads; call {} through gRPC, or use swarmctl",
                  method);
  } else {
    Request request;
    if (const absl::Status status = google::protobuf::util::JsonStringToMessage(body, &request); !status.ok())
      return Refuse(Code::kInvalidArgument, "this is not a {}Request: {}", method,
                    Abbreviate(status.message(), 300));
    std::promise<Result<Response>> answer;
    std::future<Result<Response>> answered = answer.get_future();
    interceptor.Serve<Request, Response>(method, kRight, authorization, request,
                                         [answer = std::move(answer)](Result<Response> result) mutable {
                                           answer.set_value(std::move(result));
                                         });
    return answered.get().and_then(InJson);
  }
}

}  // namespace

Result<std::string> CallInJson(const CallInterceptor& interceptor, std::string_view method,
                               std::string_view authorization, const std::string& body) {
#define SWARMFLOW_CALL(name, Response, right) \
  if (method == #name)                        \
    return Call<pb::name##Request, pb::Response, Right::right>(interceptor, #name, authorization, body);
  SWARMFLOW_CALLS(SWARMFLOW_CALL)
#undef SWARMFLOW_CALL
  return Refuse(Code::kNotFound, "the API has no call {}", Abbreviate(method, 80));
}

}  // namespace swarmflow::server
