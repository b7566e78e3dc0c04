#pragma once

#include "history/service.h"
#include "matching/service.h"
#include "server/catalog.h"

namespace swarmflow::server {

struct EngineOptions {
  history::ServiceOptions history;
  Duration worker_lease = std::chrono::seconds(10);
};

// History and matching behind the API, without gRPC or PostgreSQL, for as long as one hold on the shards
// lasts. After any failure of the store the whole engine is destroyed, which tells every waiting caller
// and worker to try again, and a new one is built from what is stored. Build, use and destroy it within
// turns of the loop.
class Engine {
 public:
  Engine(Loop& loop, history::Store& store, Catalog& catalog, const EngineOptions& options);

  // Takes up what is stored, and then calls `ready`. Calls and workers may come only after that.
  void Recover(Callback<> ready) { history_.Recover(matching_, std::move(ready)); }
  // Begins what is done by the clock alone: ending silent sessions, and deleting runs past their retention.
  void StartHousekeeping();

  // Takes any of the calls in common/calls.h.
  template <class Request, class Response>
  void Handle(const Request& request, Reply<Response> reply) {
    if constexpr (requires { request.namespace_(); }) {
      if (const Result<> known = CheckNamespace(request.namespace_()); !known) {
        reply(std::unexpected(known.error()));
        return;
      }
    }
    Route(request, std::move(reply));
  }

  // A worker's first message. Its later ones, and the link's end, go to Matching.
  void Connect(std::shared_ptr<matching::Link> link, pb::Hello hello);
  matching::Service& Matching() { return matching_; }

 private:
  template <class Request, class Response>
  void Route(const Request& request, Reply<Response> reply) {
    history_.Handle(request, std::move(reply));
  }
  void Route(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply);
  void Route(const pb::ListWorkersRequest& request, Reply<pb::ListWorkersResponse> reply);
  void Route(const pb::DescribeTaskQueueRequest& request, Reply<pb::DescribeTaskQueueResponse> reply);
  void Route(const pb::CreateNamespaceRequest& request, Reply<pb::Empty> reply);
  void Route(const pb::UpdateNamespaceRequest& request, Reply<pb::Empty> reply);
  void Route(const pb::ListNamespacesRequest& request, Reply<pb::ListNamespacesResponse> reply);
  static void Route(const pb::CheckHealthRequest& request, Reply<pb::CheckHealthResponse> reply);

  [[nodiscard]] Result<> CheckNamespace(const std::string& name) const;
  // Applies retention to each namespace whose name is after `name`, and in a while begins again.
  void ExpireAfter(const std::string& name);

  Loop& loop_;
  Catalog& catalog_;
  history::Service history_;
  matching::Service matching_;
  Alarm retention_;
};

}  // namespace swarmflow::server
