#pragma once

#include "history/service.h"
#include "server/cluster/cluster_view.h"
#include "server/cluster/feed_writer.h"

namespace swarmflow::server {

// The history service of one shard lease, with a feed (a stream) to each matching shard lease. A feed that
// breaks is opened again, and all its queues' tasks are then offered anew, so lost messages do not matter.
class HistoryHost final : private Dispatcher {
 public:
  using Dial = std::function<std::shared_ptr<Link<pb::ToMatching>>(const Member&, Receiver<pb::ToHistory>)>;

  // `store` must call nothing back once this is destroyed.
  HistoryHost(Loop& loop, history::Store& store, ShardLease lease, Dial dial,
              history::Service::MessageRouter courier, const history::ServiceOptions& options);
  ~HistoryHost() override;

  // Loads the stored state, and then calls `done`. Calls may come only after that.
  void Recover(Callback<> done);
  void SetView(const ClusterView& view);

  [[nodiscard]] bool Ready() const { return ready_; }
  [[nodiscard]] const ShardLease& GetShardLease() const { return lease_; }
  history::Service& Service() { return service_; }

  // Passes a call to the service. A description also names the task queues that no feed reaches.
  template <class Request, class Response>
  void Handle(const Request& request, Reply<Response> reply) {
    service_.Handle(request, std::move(reply));
  }
  void Handle(const pb::DescribeWorkflowRequest& request, Reply<pb::DescribeWorkflowResponse> reply);

 private:
  struct Feed {
    Feed(Loop& loop, Member to) : member(std::move(to)), retry(loop) {}

    Member member;
    std::shared_ptr<FeedWriter<pb::ToMatching>> writer;
    bool accepted = false;
    std::set<QueueKey> polled;
    Alarm retry;
  };

  void Offer(pb::TaskOffer offer) override;
  void Revoke(const pb::TaskToken& token) override;
  void Withdraw(const pb::TaskToken& token) override;
  [[nodiscard]] bool ReachesAllQueues() const override;

  void Open(Feed& feed);
  void Close(Feed& feed);
  void Take(Feed& feed, pb::ToHistory::Item& item);

  Loop& loop_;
  const ShardLease lease_;
  const Dial dial_;
  bool ready_ = false;
  std::map<std::int64_t, Feed> feeds_;  // By the epoch of the matching shard lease.
  history::Service service_;
};

}  // namespace swarmflow::server
