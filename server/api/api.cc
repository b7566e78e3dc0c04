#include "server/api/api.h"

#include "server/cluster/grpc_link.h"
#include "swarmflow/v1/api.grpc.pb.h"
#include "swarmflow/v1/internal.grpc.pb.h"

namespace swarmflow::server {
namespace {

using Context = grpc::CallbackServerContext;

std::string_view AuthorizationOf(const Context& context) {
  const auto header = context.client_metadata().find("authorization");
  return header == context.client_metadata().end()
             ? std::string_view()
             : std::string_view(header->second.data(), header->second.size());
}

// Gives the stream to the engine, if there is one and `allowed`.
template <class Out, class In, class Accept>
ServerLink<Out, In>* ServeStream(EngineSlot& slot, Context& context, const Result<>& allowed, Accept accept) {
  return ServerLink<Out, In>::Serve(slot.loop, context,
                                    [&](const std::shared_ptr<Link<Out>>& link) -> Receiver<In> {
                                      if (allowed && slot.engine != nullptr)
                                        return accept(*slot.engine, link);
                                      link->Close(allowed ? slot.UnavailableError() : allowed.error());
                                      return {};
                                    });
}

class Api final : public pb::Engine::CallbackService {
 public:
  explicit Api(const CallInterceptor& interceptor) : interceptor_(interceptor) {}

 private:
  template <class Request, class Response>
  grpc::ServerUnaryReactor* Serve(const char* method, Right right, Context& context, const Request& request,
                                  Response& response) {
    grpc::ServerUnaryReactor* call = context.DefaultReactor();
    interceptor_.Serve<Request, Response>(
        method, right, AuthorizationOf(context), request, [call, &response](Result<Response> result) {
          if (result) response = std::move(*result);
          call->Finish(result ? grpc::Status::OK : ToStatus(result.error()));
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
    const Result<const Grant*> grant = interceptor_.access.Identify(AuthorizationOf(*context));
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
    return ServeStream<pb::ToWorker, pb::FromWorker>(interceptor_.slot, *context,
                                                     grant.transform([](const Grant*) {}), accept);
  }

  const CallInterceptor& interceptor_;
};

// A relayed call has been admitted by the server that took it, which also bounds how many there are.
class PeersApi final : public pb::Peers::CallbackService {
 public:
  PeersApi(EngineSlot& slot, const Access& access) : slot_(slot), access_(access) {}

 private:
  Result<> AuthorizePeer(Context& context) const {
    return access_.Identify(AuthorizationOf(context))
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
    const Result<> allowed = AuthorizePeer(*context);
    slot_.loop.Turn([&] {
      if (allowed && slot_.engine != nullptr) {
        slot_.engine->GetRouter().OnRelayed(*call, std::move(reply));
      } else {
        reply(std::unexpected(allowed ? slot_.UnavailableError() : allowed.error()));
      }
    });
    return reactor;
  }

  grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* RelayWork(Context* context) override {
    return ServeStream<pb::ToWorker, pb::FromWorker>(
        slot_, *context, AuthorizePeer(*context),
        [](Engine& engine, const auto& link) { return engine.AcceptWorker(link, /*may_relay=*/false); });
  }

  grpc::ServerBidiReactor<pb::ToMatching, pb::ToHistory>* Feed(Context* context) override {
    return ServeStream<pb::ToHistory, pb::ToMatching>(
        slot_, *context, AuthorizePeer(*context),
        [](Engine& engine, const auto& link) { return engine.GetRouter().AcceptFeed(link); });
  }

  EngineSlot& slot_;
  const Access& access_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeApi(const CallInterceptor& interceptor) {
  return std::make_unique<Api>(interceptor);
}

std::unique_ptr<grpc::Service> MakePeersApi(EngineSlot& slot, const Access& access) {
  return std::make_unique<PeersApi>(slot, access);
}

}  // namespace swarmflow::server
