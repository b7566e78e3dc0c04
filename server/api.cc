#include "server/api.h"

#include <absl/status/status.h>

#include "common/calls.h"
#include "common/metrics.h"
#include "server/grpc_link.h"
#include "swarmflow/v1/api.grpc.pb.h"
#include "swarmflow/v1/internal.grpc.pb.h"

namespace swarmflow::server {
namespace {

using Context = grpc::CallbackServerContext;

const Histogram kRequestSeconds("swarmflow_request_seconds", "Time to answer a client's call",
                                Histogram::Seconds());
const Counter kRequests("swarmflow_requests_total", "Clients' calls, by method and gRPC status code");

Result<const Grant*> Identify(const Access& access, const Context& context) {
  const auto header = context.client_metadata().find("authorization");
  return access.Identify(header == context.client_metadata().end()
                             ? std::string_view()
                             : std::string_view(header->second.data(), header->second.size()));
}

template <class Request>
std::string_view NamespaceOf(const Request& request) {
  if constexpr (requires { request.namespace_(); }) {
    return request.namespace_();
  } else if constexpr (requires { request.settings(); }) {
    return request.settings().name();
  } else {
    return kEverywhere;
  }
}

template <class Request>
constexpr Admission::Kind KindOf() {
  if (std::is_same_v<Request, pb::AwaitWorkflowRequest>) return Admission::Kind::kWait;
  const bool urgent = std::is_same_v<Request, pb::TerminateWorkflowRequest> ||
                      std::is_same_v<Request, pb::CheckHealthRequest>;
  return urgent ? Admission::Kind::kUrgent : Admission::Kind::kCall;
}

void HideFrom(const Grant& grant, pb::ListNamespacesResponse& list) {
  google::protobuf::erase_if(*list.mutable_namespaces(), [&](const pb::Namespace& space) {
    return !grant.Check(Right::kRead, space.name());
  });
}

// Gives the stream to the engine, if there is one and `allowed`.
template <class Out, class In, class Accept>
ServerLink<Out, In>* ServeStream(EngineSlot& slot, Context& context, const Result<>& allowed, Accept accept) {
  return ServerLink<Out, In>::Serve(slot.loop, context,
                                    [&](const std::shared_ptr<Link<Out>>& link) -> Receiver<In> {
                                      if (allowed && slot.engine != nullptr)
                                        return accept(*slot.engine, link);
                                      link->Close(allowed ? slot.Absence() : allowed.error());
                                      return {};
                                    });
}

class Api final : public pb::Engine::CallbackService {
 public:
  Api(EngineSlot& slot, const Access& access, Admission& admission)
      : slot_(slot), access_(access), admission_(admission) {}

 private:
  template <class Request, class Response>
  grpc::ServerUnaryReactor* Serve(const char* method, Right right, Context& context, const Request& request,
                                  Response& response) {
    grpc::ServerUnaryReactor* call = context.DefaultReactor();
    const auto finish = [method, call, watch = Stopwatch()](const grpc::Status& status) {
      kRequestSeconds.Observe({{"method", method}}, watch.Seconds());
      kRequests.Add({{"method", method},
                     {"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(status.error_code()))}});
      call->Finish(status);
    };
    const Result<const Grant*> grant = Identify(access_, context);
    Result<> admitted =
        grant.and_then([&](const Grant* known) { return known->Check(right, NamespaceOf(request)); });
    const std::size_t bytes = request.ByteSizeLong();
    slot_.loop.Turn([&] {
      if (admitted && slot_.engine == nullptr) admitted = std::unexpected(slot_.Absence());
      if (admitted) admitted = admission_.Enter(KindOf<Request>(), bytes);
      if (!admitted) {
        finish(ToStatus(admitted.error()));
        return;
      }
      slot_.engine->Handle(
          request, Reply<Response>([this, finish, bytes, grant = *grant, &response](Result<Response> result) {
            admission_.Leave(KindOf<Request>(), bytes);
            if (result) response = std::move(*result);
            if constexpr (requires { HideFrom(*grant, response); }) HideFrom(*grant, response);
            finish(result ? grpc::Status::OK : ToStatus(result.error()));
          }));
    });
    return call;
  }

#define SWARMFLOW_SERVE(name, Response, right)                                                               \
  grpc::ServerUnaryReactor* name(Context* context, const pb::name##Request* request, pb::Response* response) \
      override {                                                                                             \
    return Serve(#name, Right::right, *context, *request, *response);                                        \
  }
  SWARMFLOW_CALLS(SWARMFLOW_SERVE)
#undef SWARMFLOW_SERVE

  grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* Work(Context* context) override {
    const Result<const Grant*> grant = Identify(access_, *context);
    const auto accept = [&](Engine& engine, const std::shared_ptr<matching::Link>& link) {
      Receiver<pb::FromWorker> receiver = engine.AcceptWorker(link);
      // The namespace is in the first message, and no later Hello is read.
      receiver.on_message = [link, unchecked = *grant,
                             next = std::move(receiver.on_message)](pb::FromWorker message) mutable {
        const Grant* first = std::exchange(unchecked, nullptr);
        const Result<> allowed =
            first == nullptr ? Result<>()
                             : first->Check(Right::kWrite, message.hello().registration().namespace_());
        if (allowed) {
          next(std::move(message));
        } else {
          link->Close(allowed.error());
        }
      };
      return receiver;
    };
    return ServeStream<pb::ToWorker, pb::FromWorker>(slot_, *context, grant.transform([](const Grant*) {}),
                                                     accept);
  }

  EngineSlot& slot_;
  const Access& access_;
  Admission& admission_;
};

// A relayed call has been admitted by the server that took it, which also bounds how many there are.
class PeersApi final : public pb::Peers::CallbackService {
 public:
  PeersApi(EngineSlot& slot, const Access& access) : slot_(slot), access_(access) {}

 private:
  Result<> LetIn(Context& context) const {
    return Identify(access_, context)
        .and_then([](const Grant* grant) { return grant->Check(Right::kAdmin, kEverywhere); })
        .transform([&] { context.AddTrailingMetadata(kDecidedHeader, "1"); });
  }

  grpc::ServerUnaryReactor* Relay(Context* context, const pb::RelayedCall* call,
                                  pb::RelayedAnswer* answer) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    Reply<pb::RelayedAnswer> reply([reactor, answer](Result<pb::RelayedAnswer> result) {
      if (result) *answer = std::move(*result);
      reactor->Finish(result ? grpc::Status::OK : ToStatus(result.error()));
    });
    const Result<> allowed = LetIn(*context);
    slot_.loop.Turn([&] {
      if (allowed && slot_.engine != nullptr) {
        slot_.engine->GetRouter().OnRelayed(*call, std::move(reply));
      } else {
        reply(std::unexpected(allowed ? slot_.Absence() : allowed.error()));
      }
    });
    return reactor;
  }

  grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* RelayWork(Context* context) override {
    return ServeStream<pb::ToWorker, pb::FromWorker>(
        slot_, *context, LetIn(*context),
        [](Engine& engine, const auto& link) { return engine.AcceptWorker(link, /*may_relay=*/false); });
  }

  grpc::ServerBidiReactor<pb::ToMatching, pb::ToHistory>* Feed(Context* context) override {
    return ServeStream<pb::ToHistory, pb::ToMatching>(
        slot_, *context, LetIn(*context),
        [](Engine& engine, const auto& link) { return engine.GetRouter().AcceptFeed(link); });
  }

  EngineSlot& slot_;
  const Access& access_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeApi(EngineSlot& slot, const Access& access, Admission& admission) {
  return std::make_unique<Api>(slot, access, admission);
}

std::unique_ptr<grpc::Service> MakePeersApi(EngineSlot& slot, const Access& access) {
  return std::make_unique<PeersApi>(slot, access);
}

}  // namespace swarmflow::server
