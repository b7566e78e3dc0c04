#include "server/api.h"

#include "common/calls.h"
#include "server/status.h"
#include "server/worker_stream.h"
#include "swarmflow/v1/api.grpc.pb.h"

namespace swarmflow::server {
namespace {

class Api final : public pb::Engine::CallbackService {
 public:
  explicit Api(EngineSlot& slot) : slot_(slot) {}

 private:
  using Context = grpc::CallbackServerContext;

  template <class Request, class Response>
  grpc::ServerUnaryReactor* Serve(Context& context, const Request& request, Response& response) {
    grpc::ServerUnaryReactor* call = context.DefaultReactor();
    Reply<Response> reply([call, &response](Result<Response> result) {
      if (result) response = std::move(*result);
      call->Finish(result ? grpc::Status::OK : ToStatus(result.error()));
    });
    slot_.loop.Turn([&] {
      if (slot_.engine == nullptr) {
        reply(std::unexpected(slot_.Absence()));
      } else if (slot_.loop.Now() > slot_.lease_until) {
        reply(Refuse(Code::kUnavailable, "the server cannot take work: its database does not answer"));
      } else {
        slot_.engine->Handle(request, std::move(reply));
      }
    });
    return call;
  }

#define SWARMFLOW_SERVE(name, Response)                                                                      \
  grpc::ServerUnaryReactor* name(Context* context, const pb::name##Request* request, pb::Response* response) \
      override {                                                                                             \
    return Serve(*context, *request, *response);                                                             \
  }
  SWARMFLOW_CALLS(SWARMFLOW_SERVE)
#undef SWARMFLOW_SERVE

  grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* Work(Context* context) override {
    return ServeWorker(slot_, *context);
  }

  EngineSlot& slot_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeApi(EngineSlot& slot) { return std::make_unique<Api>(slot); }

}  // namespace swarmflow::server
