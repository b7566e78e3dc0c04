#include "server/web/web_api.h"

#include <google/protobuf/util/json_util.h>

#include <future>

#include "common/json.h"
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

template <class Request>
Result<Request> FromJson(std::string_view method, const std::string& body) {
  Request request;
  const absl::Status status = google::protobuf::util::JsonStringToMessage(body, &request);
  if (status.ok()) return request;
  return Refuse(Code::kInvalidArgument, "this is not a request for {}: {}", method,
                Abbreviate(status.message(), 300));
}

// What a person has typed is read as swarmctl reads it.
Result<> ReadTyped(pb::Payload& payload) try {
  if (payload.handwritten() && !payload.data().empty())
    payload.set_data(ReadTypedJson(payload.data()).dump());
  return {};
} catch (const std::invalid_argument& error) {
  return Refuse(Code::kInvalidArgument, "the input is not JSON (a string needs double quotes): {}",
                error.what());
}

template <class Request>
constexpr bool kIsAction = std::is_same_v<Request, pb::SignalWorkflowRequest> ||
                           std::is_same_v<Request, pb::UpdateWorkflowRequest> ||
                           std::is_same_v<Request, pb::CancelWorkflowRequest> ||
                           std::is_same_v<Request, pb::TerminateWorkflowRequest> ||
                           std::is_same_v<Request, pb::SteerActivityRequest>;

template <class Request, class Response, Right kRight>
Result<std::string> Forward(const WebApi& api, const char* method, std::string_view authorization,
                            const std::string& body) {
  // A wait would hold one of the page's few threads.
  if constexpr ((kRight > Right::kRead && !kIsAction<Request>) ||
                std::is_same_v<Request, pb::AwaitWorkflowRequest>) {
    return Refuse(Code::kPermissionDenied, "the web page has no {}; call it through gRPC, or use swarmctl",
                  method);
  } else {
    if (kIsAction<Request> && !api.may_act)
      return Refuse(
          Code::kPermissionDenied,
          "this page is open to anyone, so it only reads; use swarmctl, or give the server --tokens");
    Result<Request> request = FromJson<Request>(method, body);
    if (!request) return std::unexpected(request.error());
    if constexpr (std::is_same_v<Request, pb::SignalWorkflowRequest>) {
      if (const Result<> read = ReadTyped(*request->mutable_signal()->mutable_input()); !read)
        return std::unexpected(read.error());
    }
    std::promise<Result<Response>> answer;
    std::future<Result<Response>> answered = answer.get_future();
    api.interceptor.Serve<Request, Response>(method, kRight, authorization, *request,
                                             [answer = std::move(answer)](Result<Response> result) mutable {
                                               answer.set_value(std::move(result));
                                             });
    return answered.get().and_then(InJson);
  }
}

// Lets the page offer only what it could do. It takes the request's `name`, which is a namespace's.
Result<std::string> DescribeAccess(const WebApi& api, std::string_view authorization,
                                   const std::string& body) {
  const Result<pb::Namespace> space = FromJson<pb::Namespace>("DescribeAccess", body);
  if (!space) return std::unexpected(space.error());
  return api.interceptor.access.Identify(authorization).transform([&](const Grant* grant) {
    return nlohmann::json{{"may_act", api.may_act && grant->Check(Right::kWrite, space->name())}}.dump();
  });
}

}  // namespace

Result<std::string> WebApi::Call(std::string_view method, std::string_view authorization,
                                 const std::string& body) const {
  if (method == "DescribeAccess") return DescribeAccess(*this, authorization, body);
#define SWARMFLOW_CALL(name, Response, right) \
  if (method == #name)                        \
    return Forward<pb::name##Request, pb::Response, Right::right>(*this, #name, authorization, body);
  SWARMFLOW_CALLS(SWARMFLOW_CALL)
#undef SWARMFLOW_CALL
  return Refuse(Code::kNotFound, "the API has no call {}", Abbreviate(method, 80));
}

}  // namespace swarmflow::server
