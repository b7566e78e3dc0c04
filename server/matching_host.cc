#include "server/matching_host.h"

namespace swarmflow::server {
namespace {

matching::Service::Selection TasksOf(const ShardLease& history) {
  return [&history](const std::string& space, const pb::TaskToken& token) {
    return history.Holds(space, token.workflow_id());
  };
}

void TellPolling(FeedWriter<pb::ToHistory>& writer, const QueueKey& queue, bool polled) {
  pb::ToHistory::Polling& polling = *writer.Add(queue.space.size() + queue.name.size()).mutable_polling();
  polling.set_namespace_(queue.space);
  polling.set_task_queue(queue.name);
  polling.set_workflow(queue.workflow);
  polling.set_polled(polled);
}

}  // namespace

MatchingHost::MatchingHost(Loop& loop, matching::SessionStore& store, ShardLease lease, Duration worker_lease,
                           const matching::Stored& stored)
    : loop_(loop), lease_(std::move(lease)), service_(loop, *this, store, worker_lease, stored) {}

Receiver<pb::ToMatching> MatchingHost::Accept(std::shared_ptr<Link<pb::ToHistory>> link) {
  const auto feed = feeds_.emplace(feeds_.end(), loop_, std::move(link));
  return {.on_message = [this, feed](pb::ToMatching message) { Take(feed, std::move(message)); },
          .on_end = [this, feed](const Error&) { Drop(feed); }};
}

void MatchingHost::Take(FeedAt feed, pb::ToMatching message) {
  for (pb::ToMatching::Item& item : *message.mutable_items()) {
    if (feed->history.shards.empty() && !Admit(*feed, item.opening())) {
      Drop(feed);
      return;
    }
    if (item.has_offer()) service_.Offer(std::move(*item.mutable_offer()));
    if (item.has_revocation()) service_.Revoke(item.revocation());
    if (item.has_withdrawal()) service_.Withdraw(item.withdrawal());
    if (!item.has_reply()) continue;
    if (auto answered = pending_.extract(item.reply().id()))
      answered.mapped().done(std::move(*item.mutable_reply()));
  }
}

bool MatchingHost::Admit(Feed& feed, const pb::ToMatching::Opening& opening) {
  const ShardLease history{opening.history_epoch(),
                           {opening.history_shards().begin(), opening.history_shards().end()},
                           lease_.shard_count};
  if (opening.matching_epoch() != lease_.epoch || history.shards.empty()) return false;
  std::vector<FeedAt> replaced;
  for (auto other = feeds_.begin(); other != feeds_.end(); ++other) {
    if (std::ranges::find_first_of(other->history.shards, history.shards) == other->history.shards.end())
      continue;
    if (other->history.epoch > history.epoch) return false;
    replaced.push_back(other);
  }
  for (const FeedAt other : replaced) Drop(other);

  feed.history = history;
  feed.writer.Add(0).mutable_accepted();
  for (const QueueKey& queue : polled_) TellPolling(feed.writer, queue, true);
  for (const auto& [id, pending] : pending_) {
    if (FeedFor(pending.request) == &feed)
      *feed.writer.Add(pending.request.ByteSizeLong()).mutable_request() = pending.request;
  }
  service_.CheckAgain(TasksOf(history));
  return true;
}

void MatchingHost::Drop(FeedAt feed) {
  service_.DropOffers(TasksOf(feed->history));
  feeds_.erase(feed);
}

MatchingHost::Feed* MatchingHost::FeedFor(const pb::TaskRequest& request) {
  const auto found = std::ranges::find_if(feeds_, [&](const Feed& feed) {
    return feed.history.Holds(request.namespace_(), request.token().workflow_id());
  });
  return found == feeds_.end() ? nullptr : &*found;
}

void MatchingHost::Ask(pb::TaskRequest request, Callback<pb::TaskReply> done) {
  request.set_id(++requests_made_);
  if (Feed* feed = FeedFor(request)) *feed->writer.Add(request.ByteSizeLong()).mutable_request() = request;
  if (done) pending_.try_emplace(pending_.end(), requests_made_, std::move(request), std::move(done));
}

void MatchingHost::SetPolled(const QueueKey& queue, bool polled) {
  polled_.erase(queue);
  if (polled) polled_.insert(queue);
  for (Feed& feed : feeds_) {
    if (!feed.history.shards.empty()) TellPolling(feed.writer, queue, polled);
  }
}

void MatchingHost::Forget(SessionId session) {
  std::erase_if(pending_, [&](const auto& entry) {
    return entry.second.request.session() == session && !entry.second.request.has_loss();
  });
}

}  // namespace swarmflow::server
