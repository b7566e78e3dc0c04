#pragma once

#include "server/cluster/network.h"
#include "server/history_host.h"
#include "server/matching_host.h"

namespace swarmflow::server {

// The workflow, schedule or bulk operation whose shard answers a request.
template <class Request>
const std::string& HistoryIdOf(const Request& request) {
  if constexpr (requires { request.workflow_id(); }) {
    return request.workflow_id();
  } else if constexpr (requires { request.schedule_id(); }) {
    return request.schedule_id();
  } else if constexpr (requires { request.operation_id(); }) {
    return request.operation_id();
  } else if constexpr (requires { request.token(); }) {
    return request.token().workflow_id();
  } else {
    return request.heartbeat().token().workflow_id();
  }
}

// Routes each request to the owner of its shard: a service under this server's shard leases,
// or another server.
class Router {
 public:
  // Without a network, this server is the whole cluster.
  Router(Loop& loop, std::string name, Network* network, history::UnservedFinder find_unserved)
      : loop_(loop), name_(std::move(name)), network_(network), find_unserved_(std::move(find_unserved)) {}
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router() { End(kHistory); }

  void SetView(ClusterView view);
  [[nodiscard]] const ClusterView& View() const { return view_; }

  // Begin and end a shard lease in a turn of its own. Stop its store's callbacks before ending the lease.
  void BeginHistory(history::Store& store, ShardLease lease, history::ServiceOptions options);
  void BeginMatching(matching::SessionStore& store, ShardLease lease, Duration worker_lease,
                     const matching::Stored& stored);
  void End(Role role);

  // History and Matching return null without a shard lease. History also returns null while it is loading.
  HistoryHost* History() { return history_ && history_->Ready() ? history_.get() : nullptr; }
  [[nodiscard]] bool Loading(Role role) const;
  MatchingHost* Matching() { return matching_.get(); }

  template <class Request, class Response>
  void ToHistory(const Request& request, Reply<Response> reply, bool may_relay = true) {
    // Lists read only the database, so any history service will do.
    std::optional<int> shard;
    if constexpr (requires { request.page_size(); } || std::is_same_v<Request, pb::CountWorkflowsRequest>) {
      if (History() == nullptr) shard = ++lists_relayed_ % view_.shard_count;
    } else {
      shard = ShardOf(request.namespace_(), HistoryIdOf(request), view_.shard_count);
    }
    if (History() != nullptr &&
        (!shard || std::ranges::binary_search(history_->GetShardLease().shards, *shard))) {
      history_->Handle(request, std::move(reply));
    } else {
      Relay(may_relay ? OtherOwner(kHistory, *shard) : nullptr, kHistory, request, std::move(reply));
    }
  }
  void ToMatching(const pb::QueueStatusRequest& request, Reply<pb::QueueStatus> reply, bool may_relay = true);

  // The receiving sides of Peers.Relay and Peers.Feed.
  void OnRelayed(const pb::RelayedCall& call, Reply<pb::RelayedAnswer> reply);
  Receiver<pb::ToMatching> AcceptFeed(std::shared_ptr<Link<pb::ToHistory>> link);

  // Returns the shard's owner, or null if the owner is this server or there is none.
  [[nodiscard]] const Member* OtherOwner(Role role, int shard) const;
  Network& GetNetwork() { return *network_; }
  [[nodiscard]] Error ShardUnavailable(Role role) const;

 private:
  template <class Request, class Response>
  void Relay(const Member* owner, Role role, const Request& request, Reply<Response> reply) {
    if (owner == nullptr) {
      reply(std::unexpected(ShardUnavailable(role)));
      return;
    }
    RelayMessage(
        *owner, request,
        Reply<pb::RelayedAnswer>([reply = std::move(reply)](Result<pb::RelayedAnswer> answer) mutable {
          reply(answer.and_then([](const pb::RelayedAnswer& bytes) -> Result<Response> {
            if (Response response; response.ParseFromString(bytes.response())) return response;
            return Refuse(Code::kUnavailable, "another server's answer could not be read");
          }));
        }));
  }
  void RelayMessage(const Member& owner, const google::protobuf::Message& request,
                    Reply<pb::RelayedAnswer> reply);

  template <class Request, class Response>
  bool TakeRelayed(const pb::RelayedCall& call, Reply<pb::RelayedAnswer>& reply);

  Loop& loop_;
  const std::string name_;
  Network* network_;
  const history::UnservedFinder find_unserved_;
  ClusterView view_;
  unsigned lists_relayed_ = 0;
  std::unique_ptr<MatchingHost> matching_;
  std::unique_ptr<HistoryHost> history_;
};

}  // namespace swarmflow::server
