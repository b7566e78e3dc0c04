#pragma once

#include "server/catalog.h"
#include "server/cluster/router.h"

namespace swarmflow::server {

// One server behind the API, without gRPC or PostgreSQL, for as long as it is a member of the cluster.
// After any failure of the database the whole engine is destroyed, which tells every waiting caller and
// worker to try again, and a new one is built from what is stored. Build, use and destroy it within turns.
class Engine {
 public:
  Engine(Loop& loop, std::string name, Catalog& catalog, Network* network)
      : loop_(loop),
        catalog_(catalog),
        router_(loop, std::move(name), network, std::bind_front(&Engine::FindUnservedRuns, this)) {}

  Router& GetRouter() { return router_; }

  // Takes any of the calls in common/contracts/calls.h.
  template <class Request, class Response>
  void Handle(const Request& request, Reply<Response> reply) {
    if constexpr (requires { request.namespace_(); }) {
      if (!namespaces_.contains(request.namespace_())) {
        FindNamespace(request.namespace_(),
                      [this, request, reply = std::move(reply)](Result<> known) mutable {
                        if (known) {
                          Route(request, std::move(reply));
                        } else {
                          reply(std::unexpected(known.error()));
                        }
                      });
        return;
      }
    }
    Route(request, std::move(reply));
  }

  // Serves a worker's stream, here or through the server that has its queue.
  Receiver<pb::FromWorker> AcceptWorker(std::shared_ptr<matching::Link> link, bool may_relay = true);

  // Deletes this server's runs that are past their namespace's retention, unless a deletion is under way.
  // Call it periodically.
  void ApplyRetention();

 private:
  friend class WorkerPort;

  template <class Request, class Response>
  void Route(const Request& request, Reply<Response> reply) {
    if constexpr (requires { request.filter(); } && !requires { request.operation_id(); }) {
      if (request.filter().stuck()) {
        RouteWithUnserved(request, std::move(reply));
        return;
      }
    }
    router_.ToHistory(request, std::move(reply));
  }
  // Only matching knows which tasks have no worker, and only history's store can list their runs.
  template <class Request, class Response>
  void RouteWithUnserved(Request request, Reply<Response> reply) {
    const std::string space = request.namespace_();
    FindUnservedRuns(
        space, Reply<pb::UnservedRuns>([this, request = std::move(request),
                                        reply = std::move(reply)](Result<pb::UnservedRuns> unserved) mutable {
          if (!unserved) {
            reply(std::unexpected(unserved.error()));
            return;
          }
          *request.mutable_filter()->mutable_unserved() = std::move(*unserved);
          router_.ToHistory(request, std::move(reply));
        }));
  }

  // The calls that involve matching are in queue_calls.cc.
  void Route(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply);
  void Route(const pb::DrainWorkerRequest& request, Reply<pb::Empty> reply);
  void Route(const pb::ListWorkersRequest& request, Reply<pb::ListWorkersResponse> reply);
  void Route(const pb::DescribeTaskQueueRequest& request, Reply<pb::DescribeTaskQueueResponse> reply);
  void Route(const pb::ListTaskQueuesRequest& request, Reply<pb::ListTaskQueuesResponse> reply);
  void Route(const pb::UpdateTaskQueueRequest& request, Reply<pb::Empty> reply);
  // Asks matching each question, and gives all the answers in their order.
  void AskQueues(const std::vector<pb::QueueStatusRequest>& questions,
                 Callback<std::vector<Result<pb::QueueStatus>>> done);
  // Asks about one queue or, with an empty name, about all, and merges the answers into `queues`.
  void AskMatching(const pb::QueueStatusRequest& question, Reply<pb::QueueStatus> reply);
  // Gives `view` what matching and the database say. It replies with success only while the engine exists.
  template <class T>
  void ViewQueues(const pb::QueueStatusRequest& question, Reply<T> reply,
                  T (*view)(const pb::QueueStatus&, const StoredQueues&));
  void FindUnservedRuns(const std::string& space, Reply<pb::UnservedRuns> reply);

  void Route(const pb::CreateNamespaceRequest& request, Reply<pb::Empty> reply);
  void Route(const pb::UpdateNamespaceRequest& request, Reply<pb::Empty> reply);
  void Route(const pb::ListNamespacesRequest& request, Reply<pb::ListNamespacesResponse> reply);
  void Route(const pb::DescribeClusterRequest& request, Reply<pb::DescribeClusterResponse> reply);
  void Route(const pb::CheckHealthRequest& request, Reply<pb::CheckHealthResponse> reply);

  // Asks the catalog about a name that we do not know, since another server may just have made it.
  void FindNamespace(const std::string& name, Callback<Result<>> done);
  void Expire(Catalog::Namespaces left, std::shared_ptr<void> under_way);

  Loop& loop_;
  Catalog& catalog_;
  std::set<std::string> namespaces_;  // The known namespaces. A namespace is never deleted.
  std::weak_ptr<void> retention_;
  Router router_;
  // Lets callbacks detect that the engine is gone: other servers' answers and workers' messages
  // may come later.
  std::shared_ptr<Engine*> self_ = std::make_shared<Engine*>(this);
};

}  // namespace swarmflow::server
