#include "server/history_host.h"

namespace swarmflow::server {
namespace {

constexpr Duration kFeedRetryPause{100};
// The assumed size of a small feed item, which saves measuring it.
constexpr std::size_t kSmallItemBytes = 2000;

}  // namespace

HistoryHost::HistoryHost(Loop& loop, history::Store& store, ShardLease lease, Dial dial,
                         history::Service::MessageRouter courier, const history::ServiceOptions& options)
    : loop_(loop),
      lease_(std::move(lease)),
      dial_(std::move(dial)),
      service_(loop, store, *this, std::move(courier), options) {}

HistoryHost::~HistoryHost() { feeds_.clear(); }

void HistoryHost::Recover(Callback<> done) {
  service_.Recover([this, done = std::move(done)] mutable {
    ready_ = true;
    for (auto& [epoch, feed] : feeds_) Open(feed);
    done();
  });
}

void HistoryHost::SetView(const ClusterView& view) {
  const auto epoch_of = [](const Member& member) { return member.shard_leases[kMatching].epoch; };
  for (auto next = feeds_.begin(); next != feeds_.end();) {
    const auto feed = next++;
    if (std::ranges::contains(view.members, feed->first, epoch_of)) continue;
    Close(feed->second);
    feeds_.erase(feed);
  }
  for (const Member& member : view.members) {
    if (member.shard_leases[kMatching].shards.empty()) continue;
    const auto [feed, added] = feeds_.try_emplace(epoch_of(member), loop_, member);
    if (added && ready_) Open(feed->second);
  }
}

void HistoryHost::Handle(const pb::DescribeWorkflowRequest& request,
                         Reply<pb::DescribeWorkflowResponse> reply) {
  // Capturing `this` is safe: once the host is gone, the service can only drop the reply.
  auto explain = [this, space = request.namespace_(),
                  reply = std::move(reply)](Result<pb::DescribeWorkflowResponse> description) mutable {
    if (description) {
      for (const auto& [epoch, feed] : feeds_) {
        const auto waits = [&](const pb::PendingTask& task) {
          return feed.member.shard_leases[kMatching].Holds(space, task.task_queue());
        };
        if (feed.accepted || std::ranges::none_of(description->pending(), waits)) continue;
        description->add_obstacles(std::format(
            "its history server cannot reach server {}, which has its task queue", feed.member.name));
      }
    }
    reply(std::move(description));
  };
  service_.Handle(request, Reply<pb::DescribeWorkflowResponse>(std::move(explain)));
}

void HistoryHost::Open(Feed& feed) {
  Receiver<pb::ToHistory> receiver{.on_message =
                                       [this, &feed](pb::ToHistory message) {
                                         for (pb::ToHistory::Item& item : *message.mutable_items())
                                           Take(feed, item);
                                       },
                                   .on_end =
                                       [this, &feed](const Error&) {
                                         Close(feed);
                                         feed.retry.Set(loop_.Now() + kFeedRetryPause,
                                                        [this, &feed] { Open(feed); });
                                       }};
  feed.writer = std::make_shared<FeedWriter<pb::ToMatching>>(loop_, dial_(feed.member, std::move(receiver)));
  pb::ToMatching::Opening& opening = *feed.writer->Add(0).mutable_opening();
  opening.set_history_epoch(lease_.epoch);
  opening.mutable_history_shards()->Add(lease_.shards.begin(), lease_.shards.end());
  opening.set_matching_epoch(feed.member.shard_leases[kMatching].epoch);
}

void HistoryHost::Close(Feed& feed) {
  feed.writer.reset();
  feed.accepted = false;
  for (const QueueKey& queue : std::exchange(feed.polled, {})) service_.SetPolled(queue, false);
}

void HistoryHost::Take(Feed& feed, pb::ToHistory::Item& item) {
  if (item.has_accepted()) {
    feed.accepted = true;
    service_.Cache().OfferAgain([&](const std::string& space, const std::string& task_queue) {
      return feed.member.shard_leases[kMatching].Holds(space, task_queue);
    });
  } else if (item.has_polling()) {
    const pb::ToHistory::Polling& polling = item.polling();
    const QueueKey queue{polling.namespace_(), polling.task_queue(), polling.workflow()};
    feed.polled.erase(queue);
    if (polling.polled()) feed.polled.insert(queue);
    service_.SetPolled(queue, polling.polled());
  } else if (lease_.Holds(item.request().namespace_(), item.request().token().workflow_id())) {
    service_.Ask(std::move(*item.mutable_request()),
                 [weak = std::weak_ptr(feed.writer)](pb::TaskReply reply) {
                   const std::size_t bytes = reply.ByteSizeLong();
                   if (const auto writer = weak.lock())
                     *writer->Add(bytes).mutable_reply() = std::move(reply);
                 });
  }
}

void HistoryHost::Offer(pb::TaskOffer offer) {
  for (auto& [epoch, feed] : feeds_) {
    if (!feed.accepted || !feed.member.shard_leases[kMatching].Holds(offer.namespace_(), offer.task_queue()))
      continue;
    *feed.writer->Add(kSmallItemBytes).mutable_offer() = std::move(offer);
    return;
  }
}

// A token does not name its queue, and revocations and withdrawals are rare, so every feed gets them.
void HistoryHost::Revoke(const pb::TaskToken& token) {
  for (auto& [epoch, feed] : feeds_) {
    if (feed.accepted) *feed.writer->Add(kSmallItemBytes).mutable_revocation() = token;
  }
}

void HistoryHost::Withdraw(const pb::TaskToken& token) {
  for (auto& [epoch, feed] : feeds_) {
    if (feed.accepted) *feed.writer->Add(kSmallItemBytes).mutable_withdrawal() = token;
  }
}

bool HistoryHost::ReachesAllQueues() const {
  std::size_t reached = 0;
  for (const auto& [epoch, feed] : feeds_)
    reached += feed.accepted ? feed.member.shard_leases[kMatching].shards.size() : 0;
  return std::cmp_equal(reached, lease_.shard_count);
}

}  // namespace swarmflow::server
