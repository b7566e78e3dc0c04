#include "server/api.h"

#include "history/machine/validate.h"
#include "server/obstacles.h"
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
  using Call = grpc::ServerUnaryReactor;

  // Runs `handle(engine, reply)` in a turn, once the engine and the request's namespace are known to exist.
  template <class Request, class Response, class Handler>
  Call* Serve(Context* context, const Request* request, Response* response, Handler handle) {
    Call* call = context->DefaultReactor();
    Reply<Response> reply([call, response](Result<Response> result) {
      if (result) *response = std::move(*result);
      call->Finish(result ? grpc::Status::OK : ToStatus(result.error()));
    });
    slot_.loop.Turn([&] {
      Result<> admitted;
      if (slot_.engine == nullptr) {
        admitted = std::unexpected(slot_.Absence());
      } else if constexpr (requires { request->namespace_(); }) {
        admitted = slot_.engine->catalog.CheckNamespace(request->namespace_());
      }
      if (admitted) {
        handle(*slot_.engine, std::move(reply));
      } else {
        reply(std::unexpected(admitted.error()));
      }
    });
    return call;
  }

  template <class Request, class Response>
  Call* ToHistory(Context* context, const Request* request, Response* response,
                  void (history::Service::*method)(const Request&, Reply<Response>)) {
    return Serve(context, request, response, [&](Engine& engine, Reply<Response> reply) {
      (engine.history.*method)(*request, std::move(reply));
    });
  }

  Call* StartWorkflow(Context* context, const pb::StartWorkflowRequest* request,
                      pb::RunReference* response) override {
    return ToHistory(context, request, response, &history::Service::Start);
  }

  Call* SignalWorkflow(Context* context, const pb::SignalWorkflowRequest* request,
                       pb::RunReference* response) override {
    return ToHistory(context, request, response, &history::Service::Signal);
  }

  Call* CancelWorkflow(Context* context, const pb::StopWorkflowRequest* request,
                       pb::RunReference* response) override {
    return ToHistory(context, request, response, &history::Service::Cancel);
  }

  Call* TerminateWorkflow(Context* context, const pb::StopWorkflowRequest* request,
                          pb::RunReference* response) override {
    return ToHistory(context, request, response, &history::Service::Terminate);
  }

  Call* QueryWorkflow(Context* context, const pb::QueryWorkflowRequest* request,
                      pb::Payload* response) override {
    return ToHistory(context, request, response, &history::Service::Query);
  }

  Call* AwaitWorkflow(Context* context, const pb::AwaitWorkflowRequest* request,
                      pb::AwaitWorkflowResponse* response) override {
    return ToHistory(context, request, response, &history::Service::Await);
  }

  Call* GetHistory(Context* context, const pb::GetHistoryRequest* request,
                   pb::GetHistoryResponse* response) override {
    return ToHistory(context, request, response, &history::Service::GetHistory);
  }

  Call* ListWorkflows(Context* context, const pb::ListWorkflowsRequest* request,
                      pb::ListWorkflowsResponse* response) override {
    return ToHistory(context, request, response, &history::Service::List);
  }

  Call* DescribeWorkflow(Context* context, const pb::DescribeWorkflowRequest* request,
                         pb::DescribeWorkflowResponse* response) override {
    using Response = pb::DescribeWorkflowResponse;
    return Serve(context, request, response, [request](Engine& engine, Reply<Response> reply) {
      auto explain = [&engine, request, reply = std::move(reply)](Result<Response> result) mutable {
        if (result) AddObstacles(*result, request->namespace_(), engine.matching);
        reply(std::move(result));
      };
      engine.history.Describe(*request, Reply<Response>(std::move(explain)));
    });
  }

  Call* ListWorkers(Context* context, const pb::ListWorkersRequest* request,
                    pb::ListWorkersResponse* response) override {
    return Serve(context, request, response, [request](Engine& engine, Reply<pb::ListWorkersResponse> reply) {
      pb::ListWorkersResponse list;
      for (pb::Registration& worker : engine.matching.Workers(request->namespace_(), request->task_queue())) {
        *list.add_workers() = std::move(worker);
      }
      reply(std::move(list));
    });
  }

  Call* CreateNamespace(Context* context, const pb::CreateNamespaceRequest* request,
                        pb::CreateNamespaceResponse* response) override {
    return Serve(
        context, request, response, [request](Engine& engine, Reply<pb::CreateNamespaceResponse> reply) {
          if (const Result<> valid = history::ValidateName("the namespace", request->name()); !valid) {
            reply(std::unexpected(valid.error()));
            return;
          }
          engine.catalog.CreateNamespace(request->name(), [reply = std::move(reply)] mutable { reply({}); });
        });
  }

  Call* CheckHealth(Context* context, const pb::CheckHealthRequest* request,
                    pb::CheckHealthResponse* response) override {
    return Serve(context, request, response, [](Engine& /*engine*/, Reply<pb::CheckHealthResponse> reply) {
      pb::CheckHealthResponse health;
      health.set_version(SWARMFLOW_VERSION);
      reply(std::move(health));
    });
  }

  grpc::ServerBidiReactor<pb::FromWorker, pb::ToWorker>* Work(Context* context) override {
    return ServeWorker(slot_, *context);
  }

  EngineSlot& slot_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeApi(EngineSlot& slot) { return std::make_unique<Api>(slot); }

}  // namespace swarmflow::server
