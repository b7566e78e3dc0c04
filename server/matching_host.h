#pragma once

#include <list>

#include "common/contracts/shards.h"
#include "matching/service.h"
#include "server/cluster/feed_writer.h"

namespace swarmflow::server {

// The matching service of one shard lease, with the feeds that history services have opened to it. The host
// keeps each request until it is answered, and repeats it on the next feed that has the request's shard.
class MatchingHost final : private matching::Histories {
 public:
  // `store` must call nothing back once this is destroyed.
  MatchingHost(Loop& loop, matching::SessionStore& store, ShardLease lease, Duration worker_lease,
               const matching::Stored& stored);

  Receiver<pb::ToMatching> Accept(std::shared_ptr<Link<pb::ToHistory>> link);

  [[nodiscard]] const ShardLease& GetShardLease() const { return lease_; }
  matching::Service& Service() { return service_; }

 private:
  struct Feed {
    Feed(Loop& loop, std::shared_ptr<Link<pb::ToHistory>> link) : writer(loop, std::move(link)) {}

    FeedWriter<pb::ToHistory> writer;
    ShardLease history;  // Has no shards until the feed is accepted.
  };
  using FeedAt = std::list<Feed>::iterator;

  struct Pending {
    pb::TaskRequest request;
    Callback<pb::TaskReply> done;
  };

  void Ask(pb::TaskRequest request, Callback<pb::TaskReply> done) override;
  void SetPolled(const QueueKey& queue, bool polled) override;
  void Forget(SessionId session) override;

  void Take(FeedAt feed, pb::ToMatching message);
  [[nodiscard]] bool Admit(Feed& feed, const pb::ToMatching::Opening& opening);
  void Drop(FeedAt feed);
  Feed* FeedFor(const pb::TaskRequest& request);

  Loop& loop_;
  const ShardLease lease_;
  std::list<Feed> feeds_;
  // By request id, and so in request order. The number of tasks that workers hold bounds the size.
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t requests_made_ = 0;
  std::set<QueueKey> polled_;
  matching::Service service_;
};

}  // namespace swarmflow::server
